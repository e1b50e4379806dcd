import pytest

from castiron import ir
from castiron.base.dtypes import FLOAT32
from castiron.ir.verifier import InvalidGraphError


def softmax_graph():
    n = ir.Symbol("n")
    x = ir.Value(ir.TensorType(FLOAT32, (n, 3)))
    graph = ir.Region((x,), (n,))
    builder = ir.Builder(graph)
    with builder.inside(builder.scope):
        graph.results = (ir.exp(x) / ir.reduce("add", ir.exp(x), [1]),)
    return graph


def test_equal_nodes_merge_and_the_text_is_stable():
    assert ir.to_text(softmax_graph()).splitlines() == [
        "region[n](%0: float32[n, 3]):",
        '  %1: float32[n, 3] = Elementwise(%0, operation="exp")',
        '  %2: float32[n, 1] = Reduce(%1, combiner="add", axes=(1))',
        "  %3: float32[n, 3] = Broadcast(%2)",
        '  %4: float32[n, 3] = Elementwise(%1, %3, operation="div")',
        "  return %4",
    ]


def test_the_verifier_finds_a_use_before_its_definition():
    graph = softmax_graph()
    ir.verify(graph)
    graph.nodes.reverse()
    with pytest.raises(InvalidGraphError, match="not in scope"):
        ir.verify(graph)
