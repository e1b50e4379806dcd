"""Single operators beside ONNX Runtime."""
