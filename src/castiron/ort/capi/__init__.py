"""Programs import ONNX Runtime's exceptions from a package of this name."""

from castiron.ort.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
