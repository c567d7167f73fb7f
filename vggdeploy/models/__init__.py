"""The paper's networks in PyTorch, and their weights in and out."""
