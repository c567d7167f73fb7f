"""Writes a model as one ONNX file, and checks what it wrote."""
