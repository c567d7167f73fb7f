"""Runs TensorRT engines. Importing this package loads neither TensorRT nor CUDA."""
