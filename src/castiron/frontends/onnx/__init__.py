"""The ONNX frontend."""

from castiron.frontends.onnx.boundary import import_model

__all__ = ["import_model"]
