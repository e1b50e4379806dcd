"""Depthwise convolution: vectors run along channels, and a strip of outputs shares its loads."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from castiron.base.dtypes import BOOL, INT64
from castiron.codegen import Pointer, Val
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape
from castiron.ir.graph import TensorType, Value
from castiron.ir.primitives.views import delinearize
from castiron.kernels.kernel import Kernel, Launch
from castiron.kernels.nest import Axis
from castiron.kernels.tuned import POINTERS_PER_VECTOR, Epilogue, PaddedRows, Tuned, start_of_row

_LONGEST_STRIP = 8
MOST_TAPS_IN_A_ROW = 64
"""The taps along the last axis are unrolled, so longer filters go another way."""


@dataclass(frozen=True)
class Depthwise(Tuned):
    """[batch, space..., channels] with [taps..., group, channels], in the dtype of the latter.

    A group of channels that divides the vector mixes by shuffles.
    """

    positions: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        x = operands[0]
        return (TensorType(operands[1].dtype, (x.shape[0], *self.positions, x.shape[-1])),)

    def operations(self, *operands: Value) -> Dim:
        return 2 * self._result_size(operands) * dims.product(operands[1].shape[:-1])

    def _taps_in_use(self, strip: int, row_taps: int) -> int:
        """At most, between the first output's use of a weight and the last one's."""
        return min((strip - 1) * self.strides[-1] // self.dilations[-1] + 1, row_taps)

    def emit(self, k: Kernel, operands: Sequence[Value], epilogue: Epilogue) -> Launch:
        x, weights = operands
        *line_taps, row_taps, group, channel_count = weights.shape
        assert isinstance(row_taps, int) and isinstance(group, int)
        lanes = k.target.lanes(weights.dtype)
        width = self.positions[-1]
        lines = dims.product(line_taps)
        # Beside the sums and the weights in use: the input, a mask, and without FMA the products.
        room = k.target.vector_registers - (2 if k.target.has_fma else 5)
        longest = max(
            n for n in range(1, _LONGEST_STRIP + 1) if n + self._taps_in_use(n, row_taps) <= room
        )
        strips = dims.ceildiv(width, longest)
        strip = (
            -(-width // strips)
            if isinstance(width, int) and isinstance(strips, int) and width
            else longest
        )
        users: dict[int, list[tuple[int, int]]] = {}  # Input column: its (output, tap) pairs.
        for output in range(strip):
            for tap in range(row_taps):
                column = output * self.strides[-1] + tap * self.dilations[-1]
                users.setdefault(column, []).append((output, tap))
        columns = sorted(users)
        # If LLVM's own order of the multiplies could spill, ours is kept, with weights loaded late.
        crowded = len(columns) + row_taps + strip > room
        entries = -(-len(columns) // POINTERS_PER_VECTOR) * POINTERS_PER_VECTOR

        inputs = PaddedRows(k, epilogue.read, x, channel_count, overshoots=True)
        channels = Axis(k, channel_count, lanes)
        table = k.scratch(lines * entries, INT64)
        vectors = dims.estimate(channels.steps)
        written = epilogue.columns(k, channel_count, lanes, vectors + vectors % 2 * (vectors > 4))
        pitch = written.steps * written.lanes
        results = k.scratch(strip * pitch, weights.dtype)
        grid = (x.shape[0], *self.positions[:-1], strips)

        next_strip = strip * self.strides[-1] * channel_count

        def accumulate(mask: Val | None) -> None:
            sums = [k.variable(k.constant(0, weights.dtype, lanes)) for _ in range(strip)]
            channel = channels.counter * lanes
            with k.over_all((lines, group)) as (line, member):
                taps = delinearize(line, line_taps)

                @functools.cache
                def factor(tap: int) -> Val:
                    start = start_of_row(k, epilogue.read, weights, (*taps, tap, member))
                    return (start + channel).load(lanes, mask)

                for tap in () if crowded else range(row_taps):
                    factor(tap)
                for entry, column in enumerate(columns):
                    row = table[line * entries + entry].as_pointer(x.dtype) + channel
                    (row + next_strip).prefetch(level=2)
                    pixel = _from_each_group(row + member, group, lanes, mask).cast(weights.dtype)
                    for output, tap in users[column]:
                        more = pixel.fma(factor(tap), sums[output].get())
                        sums[output].set(more.pinned() if crowded else more)
            for output, total in enumerate(sums):
                (results + (output * pitch + channel)).store(total.get())

        with k.over(dims.product(grid), k.first_task, k.end_task) as task:
            batch, *outer, number = (
                k.indices.name(k.number(at), size)
                for at, size in zip(delinearize(task, grid), grid, strict=True)
            )
            with k.over(lines) as line:
                parts = zip(
                    outer, delinearize(line, line_taps), self.strides, self.dilations, strict=False
                )
                above = [at * stride + tap * gap for at, tap, stride, gap in parts]
                for entry in range(0, entries, POINTERS_PER_VECTOR):
                    some = (columns + [0] * entries)[entry : entry + POINTERS_PER_VECTOR]
                    left = number * strip * self.strides[-1] + k.indices.lanes(some)
                    (table + (line * entries + entry)).store(
                        inputs.addresses((batch, *above, left))
                    )
            channels.run(accumulate)
            with k.over(dims.minimum(strip, width - number * strip)) as place:
                index = (batch, *outer, k.indices.name(k.number(number * strip + place), width))
                row = results + place * pitch
                epilogue.write_row(k, index, written, 0, pitch, row)
        cycles = dims.product(grid) * channels.steps * (lines * row_taps * group + 4) * strip
        return k.finish("depthwise", tasks=dims.product(grid), cycles=cycles)


def _from_each_group(start: Pointer, group: int, lanes: int, mask: Val | None) -> Val:
    """The first element of each group, in all the lanes of that group."""
    if group == 1:
        return start.load(lanes, mask)
    firsts = start.fn.vector([lane % group == 0 for lane in range(lanes)], BOOL)
    found = start.load(lanes, firsts if mask is None else firsts & mask)
    return found.shuffle([lane - lane % group for lane in range(lanes)])
