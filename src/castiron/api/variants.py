"""The compiled forms of one model, and which of them suits a feed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from castiron.api.artifacts import Artifacts
from castiron.base.artifact import Artifact, Question, Unknown, Variant
from castiron.base.cpu import host_cpu
from castiron.base.source import Source
from castiron.runtime.loading import LLVM_LOCK
from castiron.runtime.session import Program


class Variants:
    def __init__(self, source: Source, base: Variant, *, cached: bool) -> None:
        self.artifacts, self.base = Artifacts(source, cached=cached), base
        self.loaded: dict[Variant, Program | Question] = {}
        self.first = self.get(base)
        first = self.first
        self.signature = (
            first.interface.signature if isinstance(first, Program) else first.signature
        )
        self.learnt = self.signature
        """With the types that the latest feed supplied, if the file has none."""

    def get(self, variant: Variant) -> Program | Question:
        if variant not in self.loaded:
            with LLVM_LOCK:
                if variant not in self.loaded:
                    built = self.artifacts.build(variant, host_cpu())
                    self.loaded[variant] = Program(built) if isinstance(built, Artifact) else built
        return self.loaded[variant]

    def for_feed(
        self, values: Mapping[str, Any], *, speculate: bool = True
    ) -> tuple[Variant, Program]:
        fed = tuple(each.name for each in self.signature.initializers if each.name in values)
        # Without a question, the first variant was compiled for the likely dtypes.
        assumed = self.signature.inputs if values and isinstance(self.first, Program) else ()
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
