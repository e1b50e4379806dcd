"""castiron compiles ONNX and Caffe2 models to native, multi-threaded CPU code."""

import importlib

from castiron.api.context import Context
from castiron.api.model import Model, compile
from castiron.base.artifact import Placeholder
from castiron.base.errors import Error, InputError, ModelError, RunError

__all__ = [
    "Context",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "Placeholder",
    "RunError",
    "compile",
]


def __getattr__(name: str) -> object:
    if name in ("backend", "ort"):  # A warm start has no need of them, nor of onnx.
        return importlib.import_module(f"castiron.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("castiron")
    raise AttributeError(f"module 'castiron' has no attribute {name!r}")
