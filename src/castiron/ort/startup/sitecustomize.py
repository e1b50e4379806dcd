"""Watches for `import onnxruntime`. Each Python under `castiron exec` runs this as it starts.

So it has to be quick, and harmless to an older Python or one without castiron. Nor may it import
NumPy before the program does, which may first want to set NumPy's environment variables.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False  # Importing `typing` would take longer than all the rest.
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

STAND_INS = (
    "onnxruntime",
    "onnxruntime.capi",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
    "onnxruntime.capi.onnxruntime_pybind11_state",
)
"""The modules that are supplied where ONNX Runtime is not installed."""


def _castiron(name: str) -> Any:
    try:
        return importlib.import_module(f"castiron.{name}")
    except ImportError as error:
        # An ImportError would be taken to mean that ONNX Runtime is missing, and often be hidden.
        raise RuntimeError(
            f"castiron is to replace ONNX Runtime, but {sys.executable} cannot import it: {error}"
        ) from None


class _StandInLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _castiron("ort.replacement").fill_stand_in(module)


class _TakeOverLoader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        _castiron("ort.replacement").take_over(module)


class _CastironFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in STAND_INS:
            return None
        loader: Any = _StandInLoader()
        if real := self._find_real():
            if name != real.name:
                return None
            loader = real.loader = _TakeOverLoader(real.loader)  # type: ignore[assignment]
            return real
        is_package = any(other.startswith(f"{name}.") for other in STAND_INS)
        return ModuleSpec(name, loader, origin="castiron", is_package=is_package)

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Programs ask for the version by name. A listing, such as pip's, gets no answer."""
        if getattr(context, "name", None) != "onnxruntime" or self._find_real():
            return []
        from importlib import metadata
        from pathlib import Path

        class StandIn(metadata.Distribution):
            def read_text(self, filename: str) -> str | None:
                text = f"Name: onnxruntime\nVersion: {_castiron('ort').__version__}\n"
                return text if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return Path(path)

        return [StandIn()]

    def _find_real(self) -> ModuleSpec | None:
        others = (x for x in sys.meta_path if x is not self and hasattr(x, "find_spec"))
        specs = (finder.find_spec("onnxruntime", None) for finder in others)
        # A mere folder of that name, as uninstalling may leave, has no origin.
        return next((spec for spec in specs if spec and spec.origin), None)


def watch_imports() -> None:
    # By name, because this file may be loaded both at start-up and as a part of castiron.
    if all(type(finder).__name__ != _CastironFinder.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _CastironFinder())


def _give_way() -> None:
    """Run the `sitecustomize` that this one hides, and leave it in `sys.modules`."""
    folder = os.path.dirname(__file__)  # noqa: PTH120
    position = sys.path.index(folder)
    del sys.path[position]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)
        sys.path.insert(position, folder)  # Some programs make a child's PYTHONPATH from this.


if __name__ == "sitecustomize":
    watch_imports()
    _give_way()
