"""Finds the first node at which castiron and ONNX Runtime part.

Returning every intermediate would undo fusion, and could hide a fault in it. So the graph is cut
after one node at a time, by bisection, and only the tensors that cross the cut are compared.
"""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx

from castiron.api.model import Model
from castiron.base.artifact import Variant
from castiron.base.errors import Error
from castiron.base.source import FileSource
from castiron.frontends.onnx.files import read_model
from castiron.frontends.onnx.graphs import Graph
from castiron.tools.engines import Feed, onnxruntime_runner
from castiron.tools.tensor_files import arrays_in
from castiron.tools.timing import distance


@dataclass(frozen=True)
class Divergence:
    node: str
    tensor: str
    distance: float


class Verifier:
    def __init__(self, source: FileSource, variant: Variant, feed: Feed, threads: int) -> None:
        self._source, self._variant, self._feed, self._threads = source, variant, feed, threads
        self._proto = read_model(source)
        self._graph = Graph(self._proto.graph)

    def distances(self, names: Sequence[str] | None = None) -> dict[str, float]:
        """Of some top-level tensors. By default the model is compiled exactly as users get it."""
        variant = replace(self._variant, outputs=None if names is None else tuple(names))
        ours = Model(self._source, variant, self._threads, cache=names is None).run(self._feed)
        del self._proto.graph.output[:]
        self._proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ours)
        content, folder = self._proto.SerializeToString(), str(self._source.path.parent)
        try:
            theirs = onnxruntime_runner(content, self._feed, self._threads, folder)()
        except Exception as error:  # Its errors have no common class.
            raise Error(f"ONNX Runtime cannot run the model: {error}") from None
        return {
            name: distance(arrays_in(found), arrays_in(expected))
            for (name, found), expected in zip(ours.items(), theirs, strict=True)
        }

    def first_divergence(self, tolerance: float) -> Divergence:
        """The model's outputs must be known to differ."""
        nodes, last_uses = self._graph.nodes, self._graph.last_uses

        @functools.cache
        def worst_after(position: int) -> tuple[str, float]:
            made = (name for node in nodes[: position + 1] for name in node.outputs)
            crossing = [name for name in made if last_uses.get(name, -1) > position]
            return max(self.distances(crossing).items(), key=lambda item: item[1])

        def differs_after(position: int) -> bool:
            _, worst = worst_after(position)
            return worst > tolerance

        # The last node needs no trial: if no earlier one differs, it does.
        first = bisect.bisect_left(range(len(nodes) - 1), True, key=differs_after)
        return Divergence(str(nodes[first]), *worst_after(first))
