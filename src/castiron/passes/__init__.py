"""Graph to graph, for any target. Constants were folded, and equal nodes merged, while building."""

from castiron.ir import Region
from castiron.passes.affine import fold_affine
from castiron.passes.erase_dtypes import erase_dtypes
from castiron.passes.products import rearrange_products
from castiron.passes.reciprocals import use_reciprocals
from castiron.passes.reductions import split_reductions
from castiron.passes.simplify import simplify


def optimise(graph: Region) -> None:
    erase_dtypes(graph)
    simplify(graph)
    rearrange_products(graph)
    fold_affine(graph)
    use_reciprocals(graph)
    split_reductions(graph)
