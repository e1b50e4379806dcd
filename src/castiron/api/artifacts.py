"""One model's compiled code, from the cache or else from the compiler."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from castiron.base.artifact import Artifact, Question, Variant
from castiron.base.cpu import Cpu, host_can_run
from castiron.base.errors import Cause, Error, ModelError
from castiron.base.source import INIT, MAIN, Caffe2Source, Source, in_memory
from castiron.runtime import cache

logger = logging.getLogger("castiron")


class Artifacts:
    """The cache has three kinds of entry for a model:

    - the locations of its external data, which only its content tells and the other keys need;
    - an `Artifact` or a `Question`, for each variant and CPU;
    - each CPU that a variant has been stocked for, so that another can find code that it can run.
    """

    def __init__(self, source: Source, *, cached: bool) -> None:
        self.source, self.cached = source, cached
        self._digests = {MAIN: source.digest(MAIN)}
        if isinstance(source, Caffe2Source):
            self._note_external_data((INIT,))

    def build(self, variant: Variant, cpu: Cpu) -> Artifact | Question:
        if not self.cached:
            return self._compile(variant, cpu, "the cache is turned off")[0]
        try:
            return self._load(variant, cpu) if _may_compile() else self._load_best(variant, cpu)
        except cache.MissError as miss:
            reason = str(miss)
        logger.info("cache miss for %s: %s", self.source.name, reason)
        return self._compile(variant, cpu, reason)[0]

    def stock(self, variant: Variant, cpu: Cpu) -> Artifact | Question:
        """Fill the cache for machines that have this CPU's instructions and must not compile."""
        try:
            built, stored = self._load(variant, cpu), True
        except cache.MissError as miss:
            built, stored = self._compile(variant, cpu, str(miss))
        # An entry for each CPU, since processes that stock at once would overwrite a shared list.
        prefix = self._stock_prefix(variant)
        if stored and cpu not in cache.load_all(prefix):
            stored = cache.store(prefix + cache.key_of(cpu), cpu)
        if not stored:
            raise Error(f"cannot fill the cache in {cache.directory()}")
        return built

    def in_memory(self) -> Source:
        """The model and its external data, as they were compiled."""
        self._check_unchanged()
        return in_memory(self.source, self._digests)

    def _note_external_data(self, locations: tuple[str, ...]) -> None:
        self._digests |= {at: self.source.digest(at) for at in locations if at not in self._digests}

    def _note_readable_data(self, locations: tuple[str, ...]) -> None:
        for location in locations:
            with suppress(ModelError):  # The importer will report it, and name the node.
                self._note_external_data((location,))

    def _locations_key(self) -> str:
        return cache.key_of(self._digests[MAIN])

    def _code_key(self, variant: Variant, cpu: Cpu) -> str:
        return cache.key_of(sorted(self._digests.items()), variant, cpu)

    def _stock_prefix(self, variant: Variant) -> str:
        return cache.key_of(sorted(self._digests.items()), variant) + "-"

    def _load_best(self, variant: Variant, own: Cpu) -> Artifact | Question:
        try:
            return self._load(variant, own)
        except cache.MissError as miss:
            stocked = sorted(cache.load_all(self._stock_prefix(variant)), key=lambda cpu: cpu.name)
            if not stocked:
                raise
            if not (usable := list(filter(host_can_run, stocked))):
                names = ", ".join(cpu.name for cpu in stocked)
                raise cache.MissError(f"{miss}, which cannot run the code for {names}") from None
        return self._load(variant, max(usable, key=lambda cpu: len(cpu.enabled)))

    def _load(self, variant: Variant, cpu: Cpu) -> Artifact | Question:
        try:
            locations, _ = cache.load(self._locations_key())
        except cache.MissError as miss:
            raise cache.MissError(f"{miss} for this model and this release of castiron") from None
        self._note_external_data(locations)
        try:
            entry, weights = cache.load(self._code_key(variant, cpu))
        except cache.MissError as miss:
            raise cache.MissError(
                f"{miss} for these weights, options and CPU ({cpu.name})"
            ) from None
        logger.info("cache hit for %s on %s", self.source.name, cpu.name)
        assert isinstance(entry, Artifact | Question)
        return replace(entry, weights=weights) if isinstance(entry, Artifact) else entry

    def _compile(self, variant: Variant, cpu: Cpu, reason: str) -> tuple[Artifact | Question, bool]:
        """The result, and whether the cache now has it. `reason` is why it did not."""
        if not _may_compile():
            raise ModelError(
                f"CASTIRON_NO_COMPILE forbids compiling {self.source.name}, but {reason}",
                cause=Cause.COMPILING_FORBIDDEN,
            )
        from castiron.compiler import compile_variant

        start = time.perf_counter()
        # Each file is hashed before and after, or old weights could be kept under a new file's key.
        built, locations = compile_variant(
            self.source, variant, cpu, before_reading=self._note_readable_data
        )
        self._check_unchanged()
        self._note_external_data(locations)
        logger.info("compiled %s in %.2f s", self.source.name, time.perf_counter() - start)
        stored = (
            self.cached
            and _store(self._code_key(variant, cpu), built)
            and cache.store(self._locations_key(), locations)
        )
        return built, stored

    def _check_unchanged(self) -> None:
        if any(self.source.digest(at) != digest for at, digest in self._digests.items()):
            raise ModelError(
                f"{self.source.name} has changed since it was opened; compile it again"
            )


def _may_compile() -> bool:
    return os.environ.get("CASTIRON_NO_COMPILE", "") in ("", "0")


def _store(key: str, built: Artifact | Question) -> bool:
    if isinstance(built, Question):
        return cache.store(key, built)
    return cache.store(key, replace(built, weights=np.empty(0)), built.weights)
