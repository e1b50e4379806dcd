"""Graph to graph, for any target. Constants were folded, and equal nodes merged, while building."""

from castiron.ir import Region
from castiron.passes.affine import fold_affine
from castiron.passes.reductions import split_reductions
from castiron.passes.erase_dtypes import erase_dtypes
from castiron.passes.simplify import simplify


def optimise(graph: Region) -> None:
    erase_dtypes(graph)
    simplify(graph)
    fold_affine(graph)
    split_reductions(graph)
