"""How a panel of weights is stored. Narrow ones are widened in registers, as they are used.

A panel is rows of 32-bit words (or of a wider dtype's elements), each as long as the tile is wide.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from castiron.base.dtypes import FLOAT16, FLOAT32, INT32, UINT32, Array
from castiron.codegen import Function, Pointer, Val
from castiron.ir.dims import Dim

Consumer = Callable[[Val, Sequence[Val]], None]
"""Takes a step of depth, and the weights' vectors there."""


@dataclass(frozen=True)
class Coding:
    """The weights as they are."""

    @property
    def steps(self) -> int:
        """How much depth is decoded at once."""
        return 1

    @property
    def rows(self) -> int:
        """How many rows that takes."""
        return 1

    def decode(
        self, fn: Function, load: Callable[[Val | int], list[Val]], first: Val, consume: Consumer
    ) -> None:
        consume(first, load(0))

    def offset(self, depth: Dim, width: int) -> Dim:
        return depth // self.steps * (self.rows * width)

    def run(
        self,
        fn: Function,
        panel: Pointer,
        depth: Val | Dim,
        vectors: int,
        lanes: int,
        consume: Consumer,
    ) -> None:
        width, address = vectors * lanes, fn.variable(panel.address())
        with fn.loop(depth, step=self.steps) as first:
            rows = address.get().as_pointer(panel.dtype)
            self.decode(
                fn,
                lambda row: [(rows + row * width + j * lanes).load(lanes) for j in range(vectors)],
                first,
                consume,
            )
            address.add(self.rows * width * panel.dtype.itemsize)


PLAIN = Coding()


@dataclass(frozen=True)
class Halves(Coding):
    """Two steps of depth in each word, as float16 or bfloat16."""

    brain: bool

    @property
    def steps(self) -> int:
        return 2

    def decode(
        self, fn: Function, load: Callable[[Val | int], list[Val]], first: Val, consume: Consumer
    ) -> None:
        words = [vector.bitcast(UINT32) for vector in load(0)]
        for step in range(2):
            if self.brain:
                wide = [(x & 0xFFFF0000 if step else x << 16).bitcast(FLOAT32) for x in words]
            else:
                part = range(step * words[0].lanes, (step + 1) * words[0].lanes)
                wide = [x.bitcast(FLOAT16).shuffle(part).cast(FLOAT32) for x in words]
            consume(first + step, wide)

    def encode(self, panels: Array, lanes: int) -> Array:
        """[panels, depth, width] in float32, which must lose nothing."""
        count, depth, width = panels.shape
        if self.brain:
            bits = panels.view(UINT32)
            return np.asarray(bits[:, 0::2] >> 16 | bits[:, 1::2]).view(FLOAT32)
        pairs = (
            panels.astype(FLOAT16, order="C")
            .reshape(count, depth // 2, 2, -1, lanes)
            .swapaxes(2, 3)
        )
        return pairs.reshape(count, depth // 2, 2 * width).view(FLOAT32)


@dataclass(frozen=True)
class Shorts(Coding):
    """Two steps of depth in each word, as 16-bit integers."""

    @property
    def steps(self) -> int:
        return 2

    def decode(
        self, fn: Function, load: Callable[[Val | int], list[Val]], first: Val, consume: Consumer
    ) -> None:
        words = [vector.bitcast(INT32) for vector in load(0)]
        for step in range(2):
            consume(first + step, [(x << 16 * (1 - step) >> 16).cast(FLOAT32) for x in words])


@dataclass(frozen=True)
class Blocks(Coding):
    """For each block of depth: a row of scales, perhaps one of offsets, then signed codes."""

    bits: int
    block: int
    has_offsets: bool

    @property
    def steps(self) -> int:
        return self.block

    @property
    def rows(self) -> int:
        return 1 + self.has_offsets + self.block * self.bits // 32

    def decode(
        self, fn: Function, load: Callable[[Val | int], list[Val]], first: Val, consume: Consumer
    ) -> None:
        per_word, head = 32 // self.bits, 1 + self.has_offsets
        with fn.loop(self.block // per_word) as row:
            words, scales = [vector.bitcast(INT32) for vector in load(row + head)], load(0)
            offsets = load(1) if self.has_offsets else None
            for i in range(per_word):
                words = [x.pinned() for x in words]
                codes = [
                    (x << 32 - self.bits * (i + 1) >> 32 - self.bits).cast(FLOAT32) for x in words
                ]
                wide = [
                    x.fma(scales[j], offsets[j]) if offsets else x * scales[j]
                    for j, x in enumerate(codes)
                ]
                consume(first + row * per_word + i, wide)

    def encode(self, codes: Array, scales: Array, zeros: Array) -> Array:
        """Unsigned [columns, blocks, block] and two of [columns, blocks], as [rows, columns]."""
        middle, per_byte = 2 ** (self.bits - 1), 8 // self.bits
        packed = sum((codes[..., i::per_byte] ^ middle) << self.bits * i for i in range(per_byte))
        heads = [scales, (middle - zeros) * scales][: 1 + self.has_offsets]
        parts = [
            np.stack(heads, 2).astype(FLOAT32).view(UINT32),
            np.ascontiguousarray(packed).view(UINT32),
        ]
        return np.concatenate(parts, 2).reshape(len(codes), -1).T.view(FLOAT32)
