"""The compiled forms of one model, and which of them suits a feed."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from castiron.api.artifacts import Artifacts
from castiron.base.artifact import Artifact, Question, Signature, Unknown, Variant
from castiron.base.cpu import host_cpu
from castiron.base.dtypes import DType
from castiron.base.source import Source
from castiron.runtime.loading import LLVM_LOCK
from castiron.runtime.session import Program

Compiled = TypeVar("Compiled", Program, Artifact)


class Chooser(Generic[Compiled]):
    """Finds the variant for a feed, by answering the compiler's questions from it."""

    def __init__(self, base: Variant, get: Callable[[Variant], Compiled | Question]) -> None:
        self.base = base
        self._get: Callable[[Variant], Compiled | Question] = get
        self._known: dict[Variant, Compiled | Question] = {}
        first = self._get_once(base)
        self.first: Compiled | Question = first
        self.signature: Signature = (
            first.signature if isinstance(first, Question) else first.interface.signature
        )
        self.learnt = self.signature
        """With the types that the latest feed supplied, if the file has none."""

    def for_feed(
        self, values: Mapping[str, Any], *, speculate: bool = True
    ) -> tuple[Variant, Compiled]:
        fed = tuple(each.name for each in self.signature.initializers if each.name in values)
        variant = replace(self.base, fed_initializers=fed, speculate=speculate)
        if unlikely := self._unlikely_dtypes(values):
            variant = variant.answering(unlikely)
        while isinstance(found := self._get_once(variant), Question):
            answers = {each: _answer(each, values.get(each.name)) for each in found.unknowns}
            variant = variant.answering(answers)
        if self.signature.untyped:
            self.learnt = found.interface.signature
        return variant, found

    def _unlikely_dtypes(self, values: Mapping[str, Any]) -> dict[Unknown, DType]:
        """Without a question, the first variant was compiled for the likely dtypes."""
        if not values or isinstance(self.first, Question):
            return {}
        return {
            Unknown(each.name, "dtype"): values[each.name].dtype
            for each in self.signature.inputs
            if each.name in self.signature.untyped and values[each.name].dtype != each.dtype
        }

    def _get_once(self, variant: Variant) -> Compiled | Question:
        if variant not in self._known:
            with LLVM_LOCK:
                if variant not in self._known:
                    self._known[variant] = self._get(variant)
        return self._known[variant]


class Variants(Chooser[Program]):
    """Compiled for this machine, and loaded into this process."""

    def __init__(self, source: Source, base: Variant, *, cached: bool) -> None:
        self.artifacts = Artifacts(source, cached=cached)
        # Not a bound method, whose cycle would keep a dropped model's memory until a collection.
        super().__init__(base, partial(_load, self.artifacts))


def _load(artifacts: Artifacts, variant: Variant) -> Program | Question:
    built = artifacts.build(variant, host_cpu())
    return Program(built) if isinstance(built, Artifact) else built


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
