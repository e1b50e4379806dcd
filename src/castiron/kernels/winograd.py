"""Convolution with stride 1 in fewer multiplies, by Winograd's minimal filtering.

The output is cut into small patches. For a block of patches, a task transforms the input, does one
small matrix product for each point of the transform, and transforms the sums back. All of that
stays in the core's own cache.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from castiron.base.dtypes import FLOAT32, INT64, UINT8, Array
from castiron.codegen import Target, Val
from castiron.codegen.vector_math import OPERATIONS
from castiron.ir import dims
from castiron.ir.dims import Dim, Shape
from castiron.ir.graph import TensorType, Value
from castiron.ir.primitives.views import delinearize, linearize
from castiron.kernels.blocks import RowSplit, run_blocks
from castiron.kernels.kernel import Kernel, Launch
from castiron.kernels.nest import Axis
from castiron.kernels.tile import Tile, TileWork, multiply, prefetch_step
from castiron.kernels.tuned import (
    CACHE_LINE,
    POINTERS_PER_VECTOR,
    Epilogue,
    PaddedRows,
    Tuned,
    start_of_row,
)
from castiron.kernels.winograd_transforms import Transform

_FEWEST_PATCHES, _MOST_PATCHES = 24, 64  # In a block. Fewer would not repay fetching the weights.
_SMALL_BLOCK_BYTES = 2**17


def transform_weights(weights: Array, op: "Winograd") -> Array:
    """[taps..., channels, filters] as [points * segments * channels, filters]."""
    matrix: Array = np.ones((1, 1))
    for transform in op.transforms:
        matrix = np.kron(matrix, transform.filter_matrix())
    *outer, taps, channels, filters = weights.shape
    filled = np.zeros((*outer, op.segments * op.transforms[-1].taps, channels, filters))
    filled[..., :taps, :, :] = weights
    segments = filled.reshape(*outer, op.segments, -1, channels, filters).swapaxes(-3, -4)
    return (matrix @ segments.reshape(matrix.shape[1], -1)).astype(FLOAT32).reshape(-1, filters)


def patch_grid(
    positions: Shape, transforms: Sequence[Transform], dilations: Sequence[int]
) -> Shape:
    """How many patches there are on each axis. With dilation, that many patches interleave."""
    parts = zip(positions, transforms, dilations, strict=True)
    return tuple(dims.ceildiv(size, each.outputs * gap) * gap for size, each, gap in parts)


@dataclass(frozen=True)
class Winograd(Tuned):
    """Operands: [batch, space..., channels]; the transformed weights, packed; and the plain ones as
    [taps..., channels, filters], for patches that are not finite."""

    positions: Shape
    transforms: tuple[Transform, ...]
    dilations: tuple[int, ...]
    tile: Tile
    segments: int
    """A long filter is cut into this many along the last axis. They count as further channels."""
    fewest_blocks: int
    pooled: bool = False
    """Whether it gives the maximum of each window of two on every axis."""

    @property
    def points(self) -> int:
        return math.prod(transform.size for transform in self.transforms)

    def row_stride(self, channels: int) -> int:
        """Of a transformed patch. A segment's last vector may reach past its channels."""
        lanes = self.tile.lanes
        return (-(-self.segments * channels // lanes) + (channels % lanes > 0)) * lanes

    def weight_bytes(self, channels: int, filters: int) -> int:
        columns = -(-filters // self.tile.width) * self.tile.width
        return self.points * self.segments * channels * columns * FLOAT32.itemsize

    def _patch_bytes(self, channels: int) -> int:
        return self.points * (self.row_stride(channels) + self.tile.width) * FLOAT32.itemsize

    def _room_beside_weights(self, target: Target, channels: int, filters: int) -> int:
        return target.private_cache_bytes * 7 // 8 - self.weight_bytes(channels, filters)

    def weights_stay(self, target: Target, channels: int, filters: int) -> bool:
        """In the cache, so that they need no large block to repay fetching them."""
        room = self._room_beside_weights(target, channels, filters)
        return room >= 2 * self.tile.rows * self._patch_bytes(channels)

    def split(self, target: Target, patches: Dim, channels: int, filters: int) -> RowSplit:
        patch_bytes = self._patch_bytes(channels)
        if self.weights_stay(target, channels, filters):
            room = self._room_beside_weights(target, channels, filters)
            fitting = min(room, _SMALL_BLOCK_BYTES) // patch_bytes
        else:
            fitting = max(target.private_cache_bytes // 2 // patch_bytes, _FEWEST_PATCHES)
        most_tiles = max(min(fitting, _MOST_PATCHES) // self.tile.rows, 1)
        return RowSplit(patches, self.tile.rows, most_tiles, self.fewest_blocks)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        x, _, plain = operands
        return (
            TensorType(
                x.dtype,
                (x.shape[0], *(n // (1 + self.pooled) for n in self.positions), plain.shape[-1]),
            ),
        )

    def operations(self, *operands: Value) -> Dim:
        return 2 * operands[0].shape[0] * dims.product(self.positions) * operands[2].size

    def emit(self, k: Kernel, operands: Sequence[Value], epilogue: Epilogue) -> Launch:
        return _WinogradKernel(k, self, operands, epilogue).launch()


class _WinogradKernel:
    def __init__(self, k: Kernel, op: Winograd, operands: Sequence[Value], epilogue: Epilogue):
        self.k, self.op, self.epilogue = k, op, epilogue
        x, self.packed, self.plain = operands
        tile, depth, filters = op.tile, x.shape[-1], self.plain.shape[-1]
        assert isinstance(depth, int) and isinstance(filters, int)
        self.sizes = tuple(transform.size for transform in op.transforms)
        self.outputs = tuple(transform.outputs for transform in op.transforms)
        self.points = op.points
        self.grid = (x.shape[0], *patch_grid(op.positions, op.transforms, op.dilations))
        self.patches = dims.product(self.grid)
        self.channels = Axis(k, depth, tile.lanes)
        self.filters = epilogue.columns(k, filters, tile.lanes, tile.vectors)
        self.inputs = PaddedRows(k, epilogue.read, x, depth, overshoots=True)

        self.depth = op.segments * depth
        self.row_stride = op.row_stride(depth)
        self.weights_stay = op.weights_stay(k.target, depth, filters)
        self.split = op.split(k.target, self.patches, depth, filters)
        most_tiles = self.split.most_tiles
        # Odd numbers of vectors as strides spread the points over all the sets of the cache.
        self.point_stride, self.plane_stride = (
            (most_tiles * tile.rows * n // tile.lanes | 1) * tile.lanes
            for n in (self.row_stride, tile.width)
        )
        self.transformed = k.scratch(self.points * self.point_stride, FLOAT32)
        self.sums = k.scratch(self.points * self.plane_stride, FLOAT32)
        self.table = k.stack(POINTERS_PER_VECTOR, INT64)
        self.pixels = k.stack(self.points // self.sizes[-1] * POINTERS_PER_VECTOR, INT64)
        self.between = [k.stack(self.points * tile.lanes, FLOAT32) for _ in self.sizes[1:]]
        self.results = k.stack(math.prod(self.outputs) * tile.width, FLOAT32)

    def launch(self) -> Launch:
        blocks, panels = self.split.blocks, self.packed.shape[0]
        tasks = run_blocks(self.k, blocks, panels, self._transform_block, self._compute)
        steps = (self.patches + 4) * self.points * self.depth * panels * self.op.tile.vectors
        return self.k.finish("winograd", tasks=tasks, cycles=steps // 2)

    def _corner(self, patch: Dim) -> Shape:
        """The batch index and first position of a patch."""
        k = self.k
        number = k.indices.name(k.number(patch), self.patches)
        batch, *cells = (
            k.indices.name(k.number(at), size)
            for at, size in zip(delinearize(number, self.grid), self.grid, strict=True)
        )
        parts = zip(cells, self.outputs, self.op.dilations, strict=True)
        return (batch, *(at // gap * (gap * size) + at % gap for at, size, gap in parts))

    def _offset(self, corner: Shape, position: Sequence[Dim]) -> Shape:
        parts = zip(corner[1:], position, self.op.dilations, strict=True)
        return (corner[0], *(start + at * gap for start, at, gap in parts))

    def _segment(self, corner: Shape, segment: Dim) -> Shape:
        return (
            *corner[:-1],
            corner[-1] + segment * self.op.transforms[-1].taps * self.op.dilations[-1],
        )

    def _find_pixels(self, corner: Shape) -> None:
        """Fill `pixels` with the addresses of a patch's input."""
        k = self.k
        lane = k.indices.lanes(range(POINTERS_PER_VECTOR))
        with k.over(dims.product(self.sizes[:-1])) as line:
            index = self._offset(corner, (*delinearize(line, self.sizes[:-1]), lane))
            (self.pixels + line * POINTERS_PER_VECTOR).store(self.inputs.addresses(index))

    def _pixel(self, position: Sequence[Dim]) -> Val:
        return self.pixels[linearize(position, (*self.sizes[:-1], POINTERS_PER_VECTOR))]

    def _transform_block(self, block: Dim) -> None:
        k, lanes = self.k, self.op.tile.lanes
        first, count = self.split.span(k, block)
        with k.over(count) as patch, k.over(self.op.segments) as segment:
            self._find_pixels(self._segment(self._corner(first + patch), segment))
            channel = self.channels.counter * lanes

            def store(point: Shape, value: Val) -> None:
                row = patch * self.row_stride + segment * self.channels.extent
                (
                    self.transformed
                    + (linearize(point, self.sizes) * self.point_stride + row + channel)
                ).store(value)

            def transform(mask: Val | None) -> None:
                self._each_axis(
                    Transform.of_input,
                    lambda at: (self._pixel(at).as_pointer(FLOAT32) + channel).load(lanes, mask),
                    store,
                )

            self.channels.run(transform)

    def _each_axis(
        self,
        apply: Callable[[Transform, Sequence[Val]], list[Val]],
        load: Callable[[Shape], Val],
        store: Callable[[Shape, Val], None],
    ) -> None:
        """Transform a patch along one axis after another. Rolled loops compile faster."""
        lanes, shape = self.op.tile.lanes, list(self.sizes)
        for axis, transform in enumerate(self.op.transforms):
            others = (*shape[:axis], *shape[axis + 1 :])
            with self.k.over(dims.product(others)) as line:
                rest = delinearize(line, others)
                points = [(*rest[:axis], at, *rest[axis:]) for at in range(shape[axis])]
                places = [linearize(point, self.sizes) * lanes for point in points]
                if axis == 0:
                    values = apply(transform, [load(point) for point in points])
                else:
                    values = apply(
                        transform, [(self.between[axis - 1] + at).load(lanes) for at in places]
                    )
                for point, at, value in zip(points, places, values, strict=False):
                    if axis == len(shape) - 1:
                        store(point, value)
                    else:
                        (self.between[axis] + at).store(value)
            shape[axis] = len(values)

    def _compute(self, block: Dim, panel: Dim) -> None:
        k, tile, depth = self.k, self.op.tile, self.depth
        first, count = self.split.span(k, block)
        weights = start_of_row(k, self.epilogue.read, self.packed, (panel,))
        tiles = dims.ceildiv(count, tile.rows)
        ahead = prefetch_step(tile, tiles)
        row_bytes = self.row_stride * FLOAT32.itemsize
        first_rows = k.vector(range(POINTERS_PER_VECTOR)) * row_bytes + self.transformed.address()
        self.table.store(first_rows)
        if self.weights_stay:  # Then it is the next block's input that is worth fetching.
            self._find_pixels(self._corner(first + count))
            line_bytes = count * self.outputs[-1] * self.channels.extent * FLOAT32.itemsize
            ahead = dims.minimum(
                dims.ceildiv(line_bytes, self.sizes[-1] * tiles * depth), CACHE_LINE
            )
        with k.over(self.points) as point, k.over(tiles) as number:
            top, part = number * tile.rows, weights + point * depth * tile.width
            upcoming = (part + depth * tile.width).of(UINT8)
            if self.weights_stay:
                *line, piece = delinearize(point, self.sizes)
                upcoming = self._pixel((*line, 1)).as_pointer(UINT8) + piece * tiles * depth * ahead
            work = TileWork(
                rows=dims.minimum(count - top, tile.rows),
                table=self.table,
                start=top * self.row_stride + point * self.point_stride,
                depth=depth,
                panel=part,
                sums=self.sums + (point * self.plane_stride + top * tile.width),
                sums_stride=tile.width,
                upcoming=upcoming + number * depth * ahead,
                upcoming_step=ahead,
            )
            multiply(k, tile, work)
        with k.over(count) as patch:
            self._finish_patch(self._corner(first + patch), patch, panel)

    def _finish_patch(self, corner: Shape, patch: Dim, panel: Dim) -> None:
        k, tile = self.k, self.op.tile
        spoilt = k.variable(k.constant(0, FLOAT32, tile.lanes))
        with k.over(tile.vectors) as vector:
            sums = self.sums + (patch * tile.width + vector * tile.lanes)

            def store(position: Shape, value: Val) -> None:
                at = linearize(position, self.outputs) * tile.width + vector * tile.lanes
                (self.results + at).store(value)
                line.append(value)
                if len(line) == self.outputs[-1]:
                    spoilt.set(sum(line[1:], line[0]).fma(0, spoilt.get()))

            line: list[Val] = []
            self._each_axis(
                Transform.to_output,
                lambda at: (sums + linearize(at, self.sizes) * self.plane_stride).load(tile.lanes),
                store,
            )
        # One infinity in the input turns the whole patch into NaN, also outputs that do not see it.
        with k.when(spoilt.get().is_nan().any(), rare=True):
            self._convolve_plainly(corner, panel)

        if self.op.pooled:
            self._pool()
        shrink = 1 + self.op.pooled
        corner = (corner[0], *(at // shrink for at in corner[1:]))
        outputs = [n // shrink for n in self.outputs]
        parts = zip(corner[1:], self.op.positions, outputs, self.op.dilations, strict=True)
        inside = [
            dims.minimum(dims.ceildiv(end // shrink - at, gap), most)
            for at, end, most, gap in parts
        ]
        with k.over_all(inside) as position:
            row = self.results + linearize(position, self.outputs) * shrink * tile.width
            self.epilogue.write_row(
                k, self._offset(corner, position), self.filters, panel * tile.width, tile.width, row
            )

    def _pool(self) -> None:
        """Leave the maximum of each window of two in its first place."""
        k, tile = self.k, self.op.tile
        with k.over_all([*(size // 2 for size in self.outputs), tile.vectors]) as (*window, vector):
            first = self.results + (
                2 * linearize(window, self.outputs) * tile.width + vector * tile.lanes
            )
            others = (
                linearize(tap, self.outputs) * tile.width for tap in np.ndindex(*[2] * len(window))
            )
            first.store(
                functools.reduce(
                    OPERATIONS["max"], ((first + at).load(tile.lanes) for at in others)
                )
            )

    def _convolve_plainly(self, corner: Shape, panel: Dim) -> None:
        k, tile = self.k, self.op.tile
        columns = dims.minimum(self.filters.extent - panel * tile.width, tile.width)
        with k.over_all((*self.outputs, columns)) as (*position, column):
            total = k.variable(k.constant(0, FLOAT32))
            with k.over_all(self.plain.shape[:-2]) as tap:
                at = self._offset(corner, [a + b for a, b in zip(position, tap, strict=True)])
                pixel = self.inputs.addresses(at).lane(0).as_pointer(FLOAT32)
                with k.over(self.channels.extent) as channel:
                    weights = start_of_row(k, self.epilogue.read, self.plain, (*tap, channel))
                    total.set(pixel[channel].fma(weights[panel * tile.width + column], total.get()))
            self.results[linearize(position, self.outputs) * tile.width + column] = total.get()
