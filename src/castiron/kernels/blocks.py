"""How a tuned kernel's work is cut into tasks: blocks of rows, by panels of columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from castiron.ir import dims
from castiron.ir.dims import Dim
from castiron.kernels.kernel import Kernel


@dataclass(frozen=True)
class RowSplit:
    """Rows in whole tiles, dealt to blocks as evenly as they go."""

    rows: Dim
    tile_rows: int
    most_tiles: int
    """In a block, for the cache's sake."""
    fewest_blocks: Dim
    """For the threads' sake, if there are that many tiles."""

    @property
    def tiles(self) -> Dim:
        return dims.ceildiv(self.rows, self.tile_rows)

    @cached_property
    def blocks(self) -> Dim:
        """One, or if possible an even number, so that two threads need not prepare the same."""
        wanted = dims.maximum(dims.ceildiv(self.tiles, self.most_tiles), self.fewest_blocks)
        even = dims.minimum(dims.ceildiv(wanted, 2) * 2, wanted * wanted)
        return dims.minimum(even, self.tiles)

    def first_row(self, k: Kernel, block: Dim) -> Dim:
        """With the number of blocks, it gives the end of the last."""
        if self.blocks == 1:
            return block * self.rows
        tile = k.number(block) * self.tiles / k.number(self.blocks).max(1)
        return k.indices.name((tile * self.tile_rows).min(self.rows), self.rows + 1)

    def span(self, k: Kernel, block: Dim) -> tuple[Dim, Dim]:
        """The block's first row, and how many it has."""
        first = self.first_row(k, block)
        if self.blocks == 1:
            return first, self.rows
        count = k.number(self.first_row(k, block + 1) - first)
        return first, k.indices.name(count, self.most_tiles * self.tile_rows + 1)


def run_blocks(
    k: Kernel,
    blocks: Dim,
    panels: Dim,
    prepare: Callable[[Dim], None],
    compute: Callable[[Dim, Dim], None],
) -> Dim:
    """Run tasks that are (block, panel) pairs, and return how many there are.

    A thread prepares a block in its scratch memory once for all the panels that it takes in a row.
    """
    prepared = k.scratch(1, k.first_task.dtype)
    with k.when(~k.resumed):
        prepared[0] = -1
    with k.over(blocks * panels, k.first_task, k.end_task) as task:
        block = k.indices.name(k.number(dims.floordiv(task, panels)), blocks)
        panel = k.indices.name(k.number(task - block * panels), panels)
        with k.when(prepared[0].ne(block)):
            prepared[0] = block
            prepare(block)
        compute(block, panel)
    return blocks * panels
