"""The ONNX frontend."""

from castiron.frontends.onnx.boundary import OnnxModel

__all__ = ["OnnxModel"]
