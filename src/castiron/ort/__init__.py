"""A look-alike of ONNX Runtime's Python interface: `import castiron.ort as onnxruntime`."""

from castiron.ort import capi
from castiron.ort.binding import IOBinding
from castiron.ort.descriptions import ModelMetadata, NodeArg
from castiron.ort.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from castiron.ort.providers import get_all_providers, get_available_providers, get_device
from castiron.ort.replacement import install
from castiron.ort.session import InferenceSession
from castiron.ort.values import OrtValue

__version__ = "1.32.0"
"""The release that is imitated."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def get_version_string() -> str:
    return __version__


def _ignore(*arguments: object, **options: object) -> None:
    """castiron has no telemetry and no GPU libraries, and logs through `logging`."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
set_default_logger_severity = set_default_logger_verbosity = _ignore
