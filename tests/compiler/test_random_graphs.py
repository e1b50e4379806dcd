"""Random graphs against ONNX Runtime, for the seams between views, layouts, fusion and kernels.

CASTIRON_TEST_GRAPHS sets how many there are.
"""

import os
import re

import numpy as np
import pytest

import castiron
from support import Random, by_onnxruntime, model_of


class Graph:
    """Grows node by node. ONNX Runtime is asked for each result, which also gives its shape."""

    def __init__(self, seed):
        self.random, self.lines, self.weights = Random(seed), [], {}
        pick = self.random.choice
        shape = (pick(1, 2), pick(1, 3, 8, 16, 24, 65), pick(1, 4, 9, 18), pick(2, 7, 16, 34, 200))
        self.feed = {"x": self.random.normal(shape[: pick(3, 4, 4)])}
        self.values = dict(self.feed)

    def constant(self, value):
        self.weights[name := f"c{len(self.weights)}"] = value
        return name

    def normal(self, *shape, scale=1.0):
        return self.constant(self.random.normal(shape, scale))

    def model(self, outputs, dynamic=False):
        body = "\n".join(self.lines)
        used = {name: self.weights[name] for name in re.findall(r"\bc\d+", body)}
        return model_of(body, self.feed, ", ".join(outputs), dynamic=dynamic, **used)

    def grow(self):
        pick = self.random.choice
        x = pick(*[list(self.values)[-1]] * 2 * len(self.values), *self.values)
        call = pick(*self.calls(x, self.values[x].shape))
        self.lines.append(f"{(name := f'v{len(self.lines)}')} = {call}")
        try:
            (value,) = by_onnxruntime(self.model([name]), self.feed)
        except Exception:
            value = np.empty(0)
        if 0 < value.size < 300_000 and value.ndim >= 2 and abs(value).max() < 1e4:
            self.values[name] = value
        else:
            self.lines.pop()

    def calls(self, x, shape):
        """Some may be invalid. Only the constants of the one that is chosen get used."""
        pick, c, rank = self.random.choice, self.constant, len(shape)
        axis, other, width = pick(*range(rank)), pick(*self.values), pick(1, 4, 16, 24, 70)
        order = self.random.generator.permutation(rank).tolist()
        parts = pick((-1,), (2, -1), (-1, 2), (1, -1))
        new_shape = [*[0] * axis, *parts, *shape[axis + 3 - len(parts) :]]
        cut = pick((1, 99, axis, 1), (0, -1, axis, 2), (-1, -999, axis, -1))
        indices = self.random.integers(pick((), 5), -shape[axis], shape[axis] - 1)
        border = pick("constant", "edge", "reflect")
        reduce = f"Reduce{pick('Mean', 'Max', 'L2')}<keepdims = {pick(0, 1, 1)}>"
        yield f"{pick('Relu', 'Tanh', 'Sigmoid', 'Neg', 'Gelu', 'HardSwish')}({x})"
        yield f"{pick('Add', 'Mul', 'Sub', 'Max')}({x}, {other})"
        yield f"{pick('Add', 'Mul', 'Sub')}({x}, {self.normal(*(pick(1, 1, n) for n in shape))})"
        yield f"Transpose<perm = {order}>({x})"
        yield from [f"Reshape({x}, {c(new_shape)})"] * 2
        yield f"Slice({x}, {', '.join(c([n]) for n in cut)})"
        yield f"Concat<axis = {axis}>({x}, {pick(x, other)})"
        yield f'Pad<mode = "{border}">({x}, {c([pick(0, 0, 1) for _ in shape * 2])})'
        yield f"Gather<axis = {axis}>({x}, {c(indices)})"
        yield f"{reduce}({x}, {c(order[: pick(1, 2)])})"
        yield f"{pick('Softmax', 'LogSoftmax')}<axis = {axis}>({x})"
        yield f"LayerNormalization<epsilon = 0.1>({x}, {self.normal(shape[-1])})"
        yield f"MatMul({x}, {self.normal(shape[-1], width, scale=shape[-1] ** -0.5)})"
        yield f"MatMul({x}, {other})"
        yield f"Tile({x}, {c([pick(1, 1, 2) for _ in shape])})"
        yield f"CumSum({x}, {c(axis)})"
        if rank in (3, 4) and shape[1] < 300:
            yield from self.image_calls(x, shape[1], shape[2:], width)

    def image_calls(self, x, channels, sizes, filters):
        pick, taps = self.random.choice, [min(self.random.choice(1, 2, 3), n) for n in sizes]
        strides = f"strides = {[pick(1, 1, 2)] * len(sizes)}"
        windows = f"{strides}, pads = {[pick(0, n // 2) for n in taps * 2]}"
        scales = self.constant(np.float32([1, 1, *[pick(2, 0.5)] * len(sizes)]))

        def weights(*shape):
            return self.normal(*shape, *taps, scale=(channels * np.prod(taps)) ** -0.5)

        bias = self.normal(filters)
        yield from [f"Conv<{windows}>({x}, {weights(filters, channels)}, {bias})"] * 3
        yield f"Conv<{windows}, group = {channels}>({x}, {weights(channels, 1)})"
        yield f"ConvTranspose<{strides}>({x}, {weights(channels, filters)})"
        yield f"{pick('Max', 'Average')}Pool<kernel_shape = {taps}, {windows}>({x})"
        yield f'Resize<mode = "{pick("nearest", "linear")}">({x}, "", {scales})'
        yield f'DepthToSpace<blocksize = 2, mode = "{pick("DCR", "CRD")}">({x})'


@pytest.mark.parametrize("seed", range(int(os.environ.get("CASTIRON_TEST_GRAPHS", 40))))
def test_random_graph(seed, each_target):
    graph = Graph(seed)
    for _ in range(18):
        graph.grow()
    names = list(graph.values)
    outputs = list(dict.fromkeys([names[-1], graph.random.choice(*names[1:])]))
    model = graph.model(outputs, graph.random.choice(False, True, [0, 2, 3]))
    for name, found in castiron.compile(model, cache=False).run(graph.feed).items():
        expected = graph.values[name]
        assert found.shape == expected.shape, graph.lines
        assert abs(found - expected).max() <= 2e-4 * abs(expected).max() + 1e-5, graph.lines
