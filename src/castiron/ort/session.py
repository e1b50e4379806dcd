"""`InferenceSession`, around a `castiron.Model`."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from castiron.api.model import Model, compile
from castiron.base.errors import Error, InputError, ModelError
from castiron.base.limits import MAX_THREADS
from castiron.ort.binding import IOBinding
from castiron.ort.descriptions import ModelMetadata, NodeArg, describe, read_header
from castiron.ort.failures import BAD_MODEL, FAILED_RUN, failure
from castiron.ort.options import RunOptions, SessionOptions, asks_to_shrink
from castiron.ort.providers import CPU, Providers, check_providers
from castiron.ort.values import OrtValue, unboxed
from castiron.runtime.feeds import unknown_name

if TYPE_CHECKING:
    from concurrent.futures import Executor

VERBOSE_VARIABLE = "CASTIRON_ORT_VERBOSE"


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **tuning: object,
    ) -> None:
        # Published programs read these three attributes.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        options = self._sess_options = sess_options or SessionOptions()
        check_providers(providers)
        if path := options.optimized_model_filepath:
            warnings.warn(f"castiron writes no optimised model to {path}", stacklevel=2)

        source = path_or_bytes if self._model_path is None else Path(self._model_path).absolute()
        # Programs subclass this, and would overwrite a plain `_model`.
        self.__model = _compile(source, options.intra_op_num_threads)
        self.__keeps_memory = options.enable_cpu_mem_arena
        self.__inputs = list(map(describe, self.__model.inputs))
        self.__outputs = list(map(describe, self.__model.outputs))
        self.__metadata = ModelMetadata(source, self.__model.metadata)
        if os.environ.get(VERBOSE_VARIABLE):
            name = self._model_path or "a model from memory"
            sys.stderr.write(f"castiron: process {os.getpid()} runs {name}\n")

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """A small model runs in under a microsecond, so this checks nothing until it fails."""
        if run_options is not None and run_options.terminate:
            raise failure("the run's `terminate` flag is set", "Fail")
        try:
            results = self.__model.run(input_feed)
        except Error as error:
            results = self.__recover(error, input_feed)
        if not self.__keeps_memory or (run_options is not None and asks_to_shrink(run_options)):
            self.__model.trim()
        if not output_names:
            return [*results.values()]
        try:
            return [results[name] for name in output_names]
        except KeyError as missing:
            problem = unknown_name(missing.args[0], "output", results)
            raise failure(problem, "InvalidArgument") from None

    def __recover(self, error: Error, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Run a feed that only ONNX Runtime's conventions allow, or raise as it would."""
        if not isinstance(error, InputError):  # A new variant may have failed to compile.
            raise failure(error, *FAILED_RUN) from error
        required = [each.name for each in self.__inputs if not each.type.startswith("optional")]
        if missing := [name for name in required if name not in feed]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({[*feed]})."
            )
        # None leaves an initializer at its default.
        plain = {name: unboxed(x) for name, x in feed.items() if x is not None or name in required}
        if all(name in plain and plain[name] is value for name, value in feed.items()):
            raise failure(error, "InvalidArgument", "Fail") from error
        try:
            return self.__model.run(plain)
        except Error as again:
            return self.__recover(again, plain)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: unboxed(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, InferenceSession.run(self, output_names, feed, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """`callback` gets the outputs, `user_data`, and a message that is empty on success."""
        run = InferenceSession.run
        started = self.__background.submit(run, self, output_names, dict(input_feed), run_options)
        started.add_done_callback(
            lambda done: (
                callback([], user_data, str(error))
                if (error := done.exception())
                else callback(done.result(), user_data, "")
            )
        )

    @cached_property
    def __background(self) -> "Executor":
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(self.__model.threads)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("this IOBinding belongs to another session")
        if not (names := [*iobinding._buffers]):
            raise RuntimeError("no output is bound")
        try:
            results = InferenceSession.run(self, names, iobinding._feed, run_options)
        except (Error, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from error
        iobinding._deliver(dict(zip(names, results, strict=True)))

    def get_inputs(self) -> list[NodeArg]:
        return self.__inputs.copy()

    def get_outputs(self) -> list[NodeArg]:
        return self.__outputs.copy()

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self.__metadata._header.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self.__metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: object = None) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file. None is written; `castiron profile` does that job."""
        return ""


def _compile(source: object, threads: int) -> Model:
    precision: Any = os.environ.get("CASTIRON_PRECISION") or "full"
    try:
        return compile(
            source, threads=min(threads, MAX_THREADS) if threads > 0 else None, precision=precision
        )
    except InputError as error:
        raise failure(error, "InvalidArgument") from error
    except ModelError as error:
        raise failure(error, *_classes_for_refusing(source)) from error


def _classes_for_refusing(source: object) -> tuple[str, ...]:
    if isinstance(source, Path) and not source.exists():
        return ("NoSuchFile",)
    try:
        read_header(source)
    except ModelError:
        return ("InvalidProtobuf", "InvalidArgument", "Fail")
    return BAD_MODEL
