"""Train VGG networks and ship them as fully-convolutional ONNX graphs and TensorRT engines."""

__version__ = "0.1.0"
