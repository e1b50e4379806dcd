"""The geometry that convolution and pooling share."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from castiron.ir import Dim, Shape, dims

Pads: TypeAlias = tuple[tuple[Dim, Dim], ...]
SamePadding: TypeAlias = Literal["more_after", "more_before"]


@dataclass(frozen=True)
class Windows:
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Pads | SamePadding
    """(before, after) for each axis, or whatever gives one window for each stride of the input."""
    overhang: bool = False
    """Whether a last window may reach past the padding, if it starts before it."""

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * gap + 1 for n, gap in zip(self.taps, self.dilations, strict=True)]

    def pads(self, sizes: Shape) -> Pads:
        if not isinstance(self.padding, str):
            return self.padding
        parts = zip(sizes, self.strides, self.spans, strict=True)
        needed = ((dims.ceildiv(n, step) - 1) * step + span - n for n, step, span in parts)
        return tuple(halves(dims.maximum(total, 0), self.padding) for total in needed)

    def pads_with_overhang(self, sizes: Shape) -> Pads:
        pads = []
        for n, step, span, (before, after) in zip(
            sizes, self.strides, self.spans, self.pads(sizes), strict=True
        ):
            if self.overhang and step > 1:
                last = dims.ceildiv(n + before + after - span, step)
                last -= dims.at_most(n + before, last * step)
                after = last * step + span - n - before
            pads.append((before, after))
        return tuple(pads)


def halves(total: Dim, padding: SamePadding) -> tuple[Dim, Dim]:
    less = total // 2
    return (less, total - less) if padding == "more_after" else (total - less, less)
