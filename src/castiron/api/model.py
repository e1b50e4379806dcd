"""`compile`, and the model that it returns."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike

from castiron.api.context import Context
from castiron.api.runner import Runner
from castiron.api.variants import Variants
from castiron.base.artifact import Placeholder, Precision, Variant
from castiron.base.dtypes import DType
from castiron.base.errors import InputError, ModelError
from castiron.base.source import MAIN, Caffe2Source, FileSource, MemorySource, Source, is_folder
from castiron.runtime import feeds
from castiron.runtime.threads import check_threads, default_threads


def compile(
    source: Any,
    *,
    threads: int | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    dtypes: Mapping[str, DTypeLike] | None = None,
    outputs: Iterable[str] | None = None,
    precision: Precision = "full",
    cache: bool = True,
) -> "Model":
    """Compile a model for this machine, or find it in the cache.

    Args:
        source: The path of an ONNX file, its bytes, an `onnx.ModelProto` or `hf://owner/repo/path`;
            or a Caffe2 model's folder, or the paths of its predict net and init net.
        threads: By default `$CASTIRON_THREADS`, or else the cores that this process may use.
        shapes: Pins inputs, as in `{"x": (1, 3, 224, 224)}`. Other sizes stay dynamic.
        dtypes: Of a Caffe2 model's inputs. By default each feed tells them.
        outputs: Names of top-level tensors to return instead of the graph's outputs.
        precision: "full" is float32 accuracy. With "fast", products may be as rough as TF32.
        cache: Whether to keep the compiled model on disk.
    """
    if precision not in get_args(Precision):
        raise InputError(f"precision must be 'full' or 'fast', not {precision!r}")
    names = None if outputs is None else tuple(dict.fromkeys(feeds.names_in(outputs)))
    variant = Variant(_pins(shapes or {}), names, precision=precision, dtypes=_dtypes(dtypes or {}))
    return Model(open_source(source), variant, threads, cache)


def open_source(source: Any) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, tuple | list):
        if len(source) != 2 or not all(isinstance(x, str | os.PathLike) for x in source):
            raise InputError("a Caffe2 model is two paths: the predict net, then the init net")
        return Caffe2Source(*(FileSource(Path(each).absolute()) for each in source))
    if isinstance(source, str) and source.startswith("hf://"):
        from castiron.api.hub import open_address

        return open_address(source)
    if isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        return Caffe2Source.in_folder(path) if is_folder(path) else FileSource(path)
    if isinstance(source, bytes | bytearray | memoryview):
        return MemorySource({MAIN: bytes(source)})
    if type(source).__name__ != "ModelProto":  # By name, to spare a warm start importing onnx.
        raise InputError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    from google.protobuf.message import EncodeError

    try:
        return MemorySource({MAIN: source.SerializeToString()})
    except EncodeError:
        raise ModelError("a model over 2 GB must be saved with external data first") from None


def _pins(
    shapes: Mapping[str, Sequence[int | None]],
) -> tuple[tuple[str, tuple[int | None, ...]], ...]:
    try:
        pins = {
            feeds.name_in(name): tuple(None if n is None else operator.index(n) for n in shape)
            for name, shape in shapes.items()
        }
    except (TypeError, AttributeError):
        raise InputError(f"shapes must map names to tuples of sizes, not {shapes!r}") from None
    return tuple(sorted(pins.items()))


def _dtypes(dtypes: Mapping[str, DTypeLike]) -> tuple[tuple[str, DType], ...]:
    try:
        return tuple(sorted((feeds.name_in(name), np.dtype(x)) for name, x in dtypes.items()))
    except (TypeError, AttributeError):
        raise InputError(f"dtypes must map names to NumPy dtypes, not {dtypes!r}") from None


class Model:
    """A compiled model. Any number of threads may run it at once."""

    def __init__(self, source: Source, variant: Variant, threads: int | None, cache: bool) -> None:
        self._chosen_threads = threads
        count = default_threads() if threads is None else check_threads(threads)
        self._variants = Variants(source, variant, cached=cache)
        self._runner = Runner(self._variants, count)

    @property
    def inputs(self) -> tuple[Placeholder, ...]:
        return self._variants.learnt.inputs

    @property
    def outputs(self) -> tuple[Placeholder, ...]:
        return self._variants.learnt.outputs

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._variants.signature.metadata)

    @property
    def host_ops(self) -> tuple[str, ...]:
        """The operator types that run in Python. There are none in a numeric model."""
        return self._variants.signature.host_ops

    @property
    def threads(self) -> int:
        return self._runner.threads

    @threads.setter
    def threads(self, threads: int) -> None:
        self._runner.set_threads(check_threads(threads))
        self._chosen_threads = threads

    def run(
        self,
        feed: Mapping[Any, Any],
        *,
        outputs: Iterable[str | Placeholder] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """The outputs by name, in graph order or that of `outputs`. `timeout` is in seconds."""
        results = self._runner.run(feed, timeout)
        if outputs is None:
            return results
        try:
            return {name: results[name] for name in feeds.names_in(outputs)}
        except KeyError as missing:
            raise feeds.unknown_name(missing.args[0], "output", results) from None

    def context(self) -> Context:
        """New bindings and scratch memory for one caller. The code and weights are shared."""
        return Context(self._runner.spawn())

    def trim(self) -> None:
        """Give scratch memory back. The next run takes what it needs again."""
        self._runner.trim()

    def __reduce__(self) -> tuple[Any, ...]:
        artifacts, base = self._variants.artifacts, self._variants.base
        return Model, (artifacts.in_memory(), base, self._chosen_threads, artifacts.cached)

    def __repr__(self) -> str:
        inputs, outputs = ([each.name for each in side] for side in (self.inputs, self.outputs))
        return f"<castiron.Model inputs={inputs} outputs={outputs}>"
