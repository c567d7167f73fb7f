"""Builds TensorRT engines from exported graphs."""
