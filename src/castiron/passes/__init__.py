"""Graph to graph, for any target. Constants were folded, and equal nodes merged, while building."""

from castiron.ir import Region
from castiron.passes.erase_dtypes import erase_dtypes
from castiron.passes.simplify import simplify


def optimise(graph: Region) -> None:
    erase_dtypes(graph)
    simplify(graph)
