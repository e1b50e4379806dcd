"""Puts castiron in ONNX Runtime's place, once `startup.sitecustomize` has seen it imported."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from castiron.ort.binding import IOBinding
from castiron.ort.capi import onnxruntime_pybind11_state
from castiron.ort.session import InferenceSession
from castiron.ort.startup import sitecustomize
from castiron.ort.values import OrtValue

_REPLACEMENTS = {each.__name__: each for each in (InferenceSession, IOBinding, OrtValue)}


def install() -> None:
    """Make `import onnxruntime` use castiron, in this process and in those that it starts."""
    folder = str(Path(sitecustomize.__file__).parent)
    paths = text.split(os.pathsep) if (text := os.environ.get("PYTHONPATH")) else []
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, *(x for x in paths if x != folder)])
    sitecustomize.watch_imports()
    imported = sys.modules.get("onnxruntime")
    if imported and getattr(imported, "__file__", None):  # A stand-in has no file.
        take_over(imported)


def take_over(real: ModuleType) -> None:
    """Show our classes to everyone but ONNX Runtime's own quantiser, optimiser and tools.

    Those look the classes up on the same module as any program does, often long after importing
    it, so the answer has to depend on who asks.
    """
    if type(real) is not ModuleType:  # It has been taken over already.
        return
    home = Path(real.__path__[0])
    own_code = tuple(
        f"{home / x}{os.sep}" for x in ("capi", "quantization", "tools", "transformers")
    )
    originals = {name: getattr(real, name) for name in _REPLACEMENTS}

    class TakenOver(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            found = super().__getattribute__(name)
            if name not in originals or found is not originals[name]:
                return found
            asker = sys._getframe(1).f_globals.get("__file__") or ""
            return found if asker.startswith(own_code) else _REPLACEMENTS[name]

    real.__class__ = sys.modules[originals["InferenceSession"].__module__].__class__ = TakenOver


def fill_stand_in(module: ModuleType) -> None:
    """Where ONNX Runtime is absent, each module that stands in for one of its has all our names."""
    ours = importlib.import_module("castiron.ort")
    names = {*ours.__all__, "__version__"} - {"capi", "install"}
    vars(module).update({name: getattr(ours, name) for name in names})
    errors = vars(onnxruntime_pybind11_state).items()
    if module.__name__ != "onnxruntime":
        vars(module).update({name: x for name, x in errors if isinstance(x, type)})
    for name in sitecustomize.STAND_INS:
        if name.rpartition(".")[0] == module.__name__:
            importlib.import_module(name)
