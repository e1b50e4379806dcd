"""castiron compiles ONNX models to native, multi-threaded CPU code."""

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
