"""Random graphs against ONNX Runtime, for the seams between views, layouts, fusion and kernels.

CASTIRON_TEST_GRAPHS sets how many there are.
"""

import os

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
        return model_of(
            "\n".join(self.lines), self.feed, ", ".join(outputs), dynamic=dynamic, **self.weights
        )

    def grow(self):
        pick = self.random.choice
        x = pick(*[list(self.values)[-1]] * 2 * len(self.values), *self.values)
        call = pick(*self.calls(x, self.values[x].shape))()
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
        pick, c, rank = self.random.choice, self.constant, len(shape)
        axis, other, space = pick(*range(rank)), pick(*self.values), rank - 2
        size, filters, taps = (
            shape[axis],
            pick(1, 4, 16, 24, 70),
            [min(pick(1, 2, 3), n) for n in shape[2:]],
        )
        strides = f"strides = {[pick(1, 1, 2)] * space}"
        pads = f"pads = {[pick(0, n // 2) for n in taps * 2]}"
        channels, scale = shape[1], (shape[1] * np.prod(taps)) ** -0.5
        order = self.random.generator.permutation(rank).tolist()
        yield lambda: f"{pick('Relu', 'Tanh', 'Sigmoid', 'Neg', 'Gelu', 'HardSwish')}({x})"
        yield lambda: f"{pick('Add', 'Mul', 'Sub', 'Max')}({x}, {other})"
        yield (
            lambda: (
                f"{pick('Add', 'Mul', 'Sub')}({x}, {self.normal(*(pick(1, 1, n) for n in shape))})"
            )
        )
        yield lambda: f"Transpose<perm = {order}>({x})"
        yield lambda: f"Reshape({x}, {c([*[0] * axis, -1, *shape[axis + 2 :]])})"
        yield (
            lambda: (
                f"Reshape({x}, {c([*[0] * axis, *pick((2, -1), (-1, 2), (1, -1)), *shape[axis + 1 :]])})"
            )
        )
        yield (
            lambda: (
                f"Slice({x}, {', '.join(c([n]) for n in pick((1, 99, axis, 1), (0, -1, axis, 2), (-1, -999, axis, -1)))})"
            )
        )
        yield lambda: f"Concat<axis = {axis}>({x}, {pick(x, other)})"
        yield (
            lambda: (
                f'Pad<mode = "{pick("constant", "edge", "reflect")}">({x}, {c([pick(0, 0, 1) for _ in shape * 2])})'
            )
        )
        yield (
            lambda: (
                f"Gather<axis = {axis}>({x}, {c(self.random.integers(pick((), 5), -size, size - 1))})"
            )
        )
        yield (
            lambda: (
                f"Reduce{pick('Mean', 'Max', 'L2')}<keepdims = {pick(0, 1, 1)}>({x}, {c(order[: pick(1, 2)])})"
            )
        )
        yield lambda: f"{pick('Softmax', 'LogSoftmax')}<axis = {axis}>({x})"
        yield lambda: f"LayerNormalization<epsilon = 0.1>({x}, {self.normal(shape[-1])})"
        yield lambda: f"MatMul({x}, {self.normal(shape[-1], filters, scale=shape[-1] ** -0.5)})"
        yield lambda: f"MatMul({x}, {other})"
        yield lambda: f"Tile({x}, {c([pick(1, 1, 2) for _ in shape])})"
        yield lambda: f"CumSum({x}, {c(axis)})"
        if rank in (3, 4):
            yield from [
                lambda: (
                    f"Conv<{strides}, {pads}>({x}, {self.normal(filters, channels, *taps, scale=scale)}, {self.normal(filters)})"
                )
            ] * 3
            yield (
                lambda: (
                    f"Conv<{strides}, {pads}, group = {channels}>({x}, {self.normal(channels, 1, *taps)})"
                )
            )
            yield (
                lambda: (
                    f"ConvTranspose<{strides}>({x}, {self.normal(channels, filters, *taps, scale=scale)})"
                )
            )
            yield (
                lambda: (
                    f"{pick('Max', 'Average')}Pool<kernel_shape = {taps}, {strides}, {pads}>({x})"
                )
            )
            yield (
                lambda: (
                    f'Resize<mode = "{pick("nearest", "linear")}">({x}, "", {c(np.float32([1, 1, *[pick(2, 0.5)] * space]))})'
                )
            )
            yield lambda: f'DepthToSpace<blocksize = 2, mode = "{pick("DCR", "CRD")}">({x})'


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
