"""Makes the exceptions that a program written for ONNX Runtime is ready to catch."""

import functools
import sys

from castiron.ort.capi import onnxruntime_pybind11_state as ours

# ONNX Runtime chooses among several classes, operator by operator, so ours belong to them all.
BAD_MODEL = ("Fail", "InvalidGraph", "NotImplemented")
FAILED_RUN = ("Fail", "InvalidArgument", "RuntimeException")


def failure(cause: object, *names: str) -> Exception:
    """An instance of the named classes, and of the real ones too if the program has them."""
    theirs = sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state", ours)
    bases = dict.fromkeys(getattr(home, name) for home in (ours, theirs) for name in names)
    return _class_of(tuple(bases), names)(str(cause))


@functools.cache
def _class_of(bases: tuple[type[Exception], ...], names: tuple[str, ...]) -> type[Exception]:
    def reduce(error: Exception) -> tuple[object, ...]:  # Worker pools pickle what is raised.
        return failure, (str(error), *names)

    return type(names[0], bases, {"__module__": ours.__name__, "__reduce__": reduce})
