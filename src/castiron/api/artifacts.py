"""One model's compiled code, from the cache or else from the compiler."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from castiron.base.artifact import Artifact, Question, Variant
from castiron.base.cpu import Cpu, host_can_run
from castiron.base.errors import Error, ModelError
from castiron.base.source import INIT, MAIN, Caffe2Source, Source, in_memory
from castiron.runtime import cache

logger = logging.getLogger("castiron")


class Artifacts:
    def __init__(self, source: Source, *, cached: bool) -> None:
        self.source, self.cached = source, cached
        self._digests = {MAIN: source.digest(MAIN)}
        if isinstance(source, Caffe2Source):
            self._note_external_data((INIT,))

    def build(self, variant: Variant, cpu: Cpu) -> Artifact | Question:
        reason = "the cache is turned off"
        may_compile = os.environ.get("CASTIRON_NO_COMPILE", "") in ("", "0")
        if self.cached:
            try:
                return self._load(variant, cpu) if may_compile else self._load_best(variant, cpu)
            except cache.MissError as miss:
                reason = str(miss)
            logger.info("cache miss for %s: %s", self.source.name, reason)
        if not may_compile:
            raise ModelError(
                f"CASTIRON_NO_COMPILE forbids compiling {self.source.name}, but {reason}"
            )
        return self._compile(variant, cpu)

    def stock(self, variant: Variant, cpu: Cpu) -> None:
        """Fill the cache for machines that have this CPU's instructions and must not compile."""
        try:
            self._load(variant, cpu)
        except cache.MissError:
            self._compile(variant, cpu)
        cache.store(self._key(variant, None), {*self._stocked(variant), cpu})
        with suppress(cache.MissError):
            if self._load(variant, cpu) and cpu in self._stocked(variant):
                return
        raise Error(f"cannot fill the cache in {cache.directory()}")

    def in_memory(self) -> Source:
        """The model and its external data, as they were compiled."""
        self._check_unchanged()
        return in_memory(self.source, self._digests)

    def _note_external_data(self, locations: tuple[str, ...]) -> None:
        self._digests |= {at: self.source.digest(at) for at in locations if at not in self._digests}

    def _key(self, variant: Variant, cpu: Cpu | None) -> str:
        """Without a CPU, it is the key of the set of CPUs that are stocked."""
        return cache.key_of(sorted(self._digests.items()), variant, cpu)

    def _stocked(self, variant: Variant) -> set[Cpu]:
        try:
            return set(cache.load(self._key(variant, None))[0])
        except cache.MissError:
            return set()

    def _load_best(self, variant: Variant, own: Cpu) -> Artifact | Question:
        try:
            return self._load(variant, own)
        except cache.MissError as miss:
            if not (stocked := sorted(self._stocked(variant), key=lambda cpu: cpu.name)):
                raise
            if not (usable := list(filter(host_can_run, stocked))):
                names = ", ".join(cpu.name for cpu in stocked)
                raise cache.MissError(f"{miss}, which cannot run the code for {names}") from None
        return self._load(variant, max(usable, key=lambda cpu: len(cpu.enabled)))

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
        logger.info("cache hit for %s on %s", self.source.name, cpu.name)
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
