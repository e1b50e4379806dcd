"""The compiled forms of one model, each from the cache or else from the compiler."""

import logging
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from castiron.base.artifact import Artifact, Question, Unknown, Variant
from castiron.base.cpu import Cpu, host_cpu
from castiron.base.errors import ModelError
from castiron.base.source import INIT, MAIN, Caffe2Source, Source, in_memory
from castiron.runtime import cache
from castiron.runtime.loading import LLVM_LOCK
from castiron.runtime.session import Program

logger = logging.getLogger("castiron")


class Variants:
    def __init__(self, source: Source, base: Variant, *, cached: bool) -> None:
        self.source, self.base, self.cached = source, base, cached
        self._digests = {MAIN: source.digest(MAIN)}
        if isinstance(source, Caffe2Source):
            self._note_external_data((INIT,))
        self._loaded: dict[Variant, Program | Question] = {}
        self.first = self.get(base)
        first = self.first
        self.signature = (
            first.interface.signature if isinstance(first, Program) else first.signature
        )
        self.learnt = self.signature
        """With the types that the latest feed supplied, if the file has none."""

    def get(self, variant: Variant) -> Program | Question:
        if variant not in self._loaded:
            with LLVM_LOCK:
                if variant not in self._loaded:
                    built = self.build(variant, host_cpu())
                    self._loaded[variant] = Program(built) if isinstance(built, Artifact) else built
        return self._loaded[variant]

    def for_feed(
        self, values: Mapping[str, Any], *, speculate: bool = True
    ) -> tuple[Variant, Program]:
        fed = tuple(each.name for each in self.signature.initializers if each.name in values)
        # Without a question, the first variant was compiled for the likely dtypes.
        assumed = self.signature.inputs if isinstance(self.first, Program) else ()
        answers = tuple(
            (Unknown(each.name, "dtype"), values[each.name].dtype)
            for each in assumed
            if each.name in self.signature.untyped and values[each.name].dtype != each.dtype
        )
        variant = replace(self.base, fed_initializers=fed, speculate=speculate)
        variant = replace(variant, answers=variant.answers + answers)
        while isinstance(found := self.get(variant), Question):
            answers = tuple((each, _answer(each, values.get(each.name))) for each in found.unknowns)
            variant = replace(variant, answers=variant.answers + answers)
        if self.signature.untyped:
            self.learnt = found.interface.signature
        return variant, found

    def build(self, variant: Variant, cpu: Cpu) -> Artifact | Question:
        reason = "the cache is turned off"
        if self.cached:
            try:
                return self._load(variant, cpu)
            except cache.MissError as miss:
                reason = str(miss)
            logger.info("cache miss for %s: %s", self.source.name, reason)
        if os.environ.get("CASTIRON_NO_COMPILE", "") not in ("", "0"):
            raise ModelError(
                f"CASTIRON_NO_COMPILE forbids compiling {self.source.name}, but {reason}"
            )
        return self._compile(variant, cpu)

    def in_memory(self) -> Source:
        """The model and its external data, as they were compiled."""
        self._check_unchanged()
        return in_memory(self.source, self._digests)

    def _note_external_data(self, locations: tuple[str, ...]) -> None:
        self._digests |= {at: self.source.digest(at) for at in locations if at not in self._digests}

    def _key(self, variant: Variant, cpu: Cpu) -> str:
        return cache.key_of(sorted(self._digests.items()), variant, cpu)

    def _load(self, variant: Variant, cpu: Cpu) -> Artifact | Question:
        # Only the model's content tells which other files belong to the key.
        try:
            locations, _ = cache.load(cache.key_of(self._digests[MAIN]))
        except cache.MissError as miss:
            raise cache.MissError(f"{miss} for this model and this release of castiron") from None
        self._note_external_data(locations)
        try:
            entry, weights = cache.load(self._key(variant, cpu))
        except cache.MissError as miss:
            raise cache.MissError(
                f"{miss} for these weights, options and CPU ({cpu.name})"
            ) from None
        logger.info("cache hit for %s", self.source.name)
        assert isinstance(entry, Artifact | Question)
        return replace(entry, weights=weights) if isinstance(entry, Artifact) else entry

    def _compile(self, variant: Variant, cpu: Cpu) -> Artifact | Question:
        from castiron.compiler import compile_variant

        start = time.perf_counter()
        built, locations = compile_variant(self.source, variant, cpu)
        self._check_unchanged()
        self._note_external_data(locations)
        logger.info("compiled %s in %.2f s", self.source.name, time.perf_counter() - start)
        if self.cached:
            if isinstance(built, Artifact):
                cache.store(
                    self._key(variant, cpu), replace(built, weights=np.empty(0)), built.weights
                )
            else:
                cache.store(self._key(variant, cpu), built)
            cache.store(cache.key_of(self._digests[MAIN]), locations)
        return built

    def _check_unchanged(self) -> None:
        if any(self.source.digest(at) != digest for at, digest in self._digests.items()):
            raise ModelError(
                f"{self.source.name} has changed since it was opened; compile it again"
            )


def _answer(unknown: Unknown, value: Any) -> Any:
    if unknown.aspect == "presence":
        return value is not None
    if isinstance(value, list):  # A sequence, whose first element stands for all.
        return value[0].ndim if value else 1
    if unknown.aspect == "dtype":
        return value.dtype
    if unknown.aspect == "value":
        return value.shape, value.tobytes()
    return value.ndim if unknown.aspect == "rank" else value.shape[unknown.axis]
