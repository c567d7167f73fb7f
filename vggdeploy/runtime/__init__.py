"""Runs artifacts. Nothing here imports torch, timm or onnx unless the artifact is a checkpoint."""
