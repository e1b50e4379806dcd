"""Grows random valid graphs, node by node. ONNX Runtime gives each result, and so its shape."""

import itertools
import re
from dataclasses import dataclass

import numpy as np
import onnxruntime

from fuzz import nodes
from support import Random, model_of

_NOISE = 1e-5
_MOST_ELEMENTS = 100_000
_MOST_NESTING = 2


@dataclass
class Tensor:
    """What a value is for each feed, and what it would be if rounding errors were far larger."""

    arrays: list
    shaken: list
    exact: bool
    """Whether any right engine gives these very bits, so that they may be compared or rounded."""

    @property
    def shape(self):
        return self.arrays[0].shape

    @property
    def dtype(self):
        return self.arrays[0].dtype


@dataclass(frozen=True)
class Step:
    outputs: tuple
    text: str
    before: str = ""

    @property
    def names(self):
        return list(dict.fromkeys(re.findall(r"\b[cv]\d+\b", f"{self.before} {self.text}")))

    def __str__(self):
        return f"{self.before} {', '.join(self.outputs)} = {self.text}".strip()


class Graph:
    def __init__(self, seed):
        self.random, self.numbers = Random(seed), itertools.count()
        self.pick, pick = self.random.choice, self.random.choice
        self.constants, self.tensors, self.steps, self.depth = {}, {}, [], 0
        self.special = pick(True, *[False] * 5)  # Whether there are NaNs and infinities.
        self.dynamic = pick((), (0, 1, 2, 3), (0, 2, 3), (0,))
        sizes = (1, 2, 3), (1, 3, 8, 16, 24, 65), (1, 4, 9, 18), (2, 7, 16, 34, 130)
        rank = pick(1, 2, 3, 3, 4, 4, 4)
        sizes = sizes if rank > 2 else sizes[-rank:]
        shapes = [[pick(*options) for options in sizes[:rank]]]
        if self.dynamic:
            changed = pick(*(axis for axis in self.dynamic if axis < rank))
            shapes.append(
                [
                    pick(0, 1, 1, n + 1, n + 5) if i == changed else n
                    for i, n in enumerate(shapes[0])
                ]
            )
        for _ in range(pick(1, 2)):
            arrays = list(map(self._input, shapes))
            self.tensors[self.fresh("v")] = Tensor(arrays, arrays, exact=True)
        self.inputs = list(self.tensors)

    def _input(self, shape):
        x = self.random.integers(shape, -16, 16, "float32") / 8
        for special in (np.nan, np.inf, -np.inf) if self.special and x.size else ():
            x.flat[self.random.integers(self.pick(0, 1), 0, x.size - 1)] = special
        return x

    def fresh(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def constant(self, value, dtype=None):
        self.constants[name := self.fresh("c")] = np.asarray(value, dtype)
        return name

    def normal(self, *shape, scale=1.0):
        return self.constant(self.random.normal(shape, scale))

    def model(self, steps, inputs, outputs, dynamic):
        names = (name for step in steps for name in step.names)
        constants = {name: self.constants[name] for name in names if name in self.constants}
        feed = {name: self.tensors[name].arrays[0] for name in inputs}
        body = "\n".join(map(str, steps))
        return model_of(body, feed, ", ".join(outputs), dynamic=dynamic, **constants)

    def operands(self, step):
        return [name for name in step.names if name in self.tensors]

    def grow(self, count):
        goal = len(self.steps) + count
        for _ in range(4 * count):
            if len(self.steps) < goal:
                names = list(self.tensors)
                x = self.pick(*names[-1:] * len(names), *names)
                controls = self.depth < _MOST_NESTING and self.pick(True, *[False] * 15)
                self.add(
                    self.pick(self._branch, self._loop)(x)
                    if controls
                    else nodes.random_call(self, x)
                )

    def add(self, call):
        """The name of its first output, or None if it is invalid or ill-conditioned."""
        if call is None:
            return None
        step = Step(tuple(self.fresh("v") for _ in range(call.outputs)), call.text, call.before)
        operands = {name: self.tensors[name] for name in self.operands(step)}
        exact = all(each.exact for each in operands.values())
        if (call.decides and not exact) or (self.special and not call.takes_nan):
            return None
        try:
            plain, shaken = self._evaluate(step, operands)
        except Exception:  # ONNX Runtime's errors have no common class.
            return None
        tensors = [
            self._tensor(*sides, exact and call.exact)
            for sides in zip(zip(*plain, strict=True), zip(*shaken, strict=True), strict=True)
        ]
        if None in tensors:
            return None
        self.steps.append(step)
        self.tensors.update(zip(step.outputs, tensors, strict=True))
        return step.outputs[0]

    def _evaluate(self, step, operands):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        model = self.model([step], operands, step.outputs, dynamic=True)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        feeds = range(len(self.tensors[self.inputs[0]].arrays))
        return (
            [
                session.run(None, {k: getattr(x, side)[i] for k, x in operands.items()})
                for i in feeds
            ]
            for side in ("arrays", "shaken")
        )

    def _tensor(self, arrays, shaken, exact):
        if len({x.ndim for x in arrays}) > 1 or [x.shape for x in arrays] != [
            x.shape for x in shaken
        ]:
            return None
        for x in arrays:
            finite = np.isfinite(x)
            if x.size > _MOST_ELEMENTS or abs(x[finite].astype(float)).max(initial=0) > 1e4:
                return None
            if not (self.special or finite.all()):
                return None
        if arrays[0].dtype.kind != "f":
            return (
                Tensor(arrays, arrays, True) if all(map(np.array_equal, arrays, shaken)) else None
            )
        if not exact:
            shaken = [
                np.asarray(x + self.random.normal(x.shape, _NOISE * size_of(x))).astype(x.dtype)
                for x in shaken
            ]
        return Tensor(arrays, shaken, exact)

    def _body(self, parameters, count):
        """Steps in a scope of their own, and the tensors that are then visible."""
        outer = self.steps, self.tensors
        self.steps, self.tensors, self.depth = [], self.tensors | parameters, self.depth + 1
        self.grow(count)
        inner, (self.steps, self.tensors) = (self.steps, self.tensors), outer
        self.depth -= 1
        return " ".join(map(str, inner[0])), inner[1]

    def _like(self, x, tensors):
        """The latest tensor with the dtype and rank of `x`."""
        kind = x.dtype, len(x.shape)
        return [name for name, y in tensors.items() if (y.dtype, len(y.shape)) == kind][-1]

    def _branch(self, x):
        flag = self.add(nodes.condition(self, x))
        arms = []
        for side in ("then", "else"):
            text, tensors = self._body({}, self.pick(0, 1, 3))
            result, source = self.fresh("t"), self._like(self.tensors[x], tensors)
            arms.append(
                f"{side}_branch = g () => ({result}) {{ {text} {result} = Identity({source}) }}"
            )
        return flag and nodes.Call(f"If({flag}) <{', '.join(arms)}>", exact=False)

    def _loop(self, x):
        start, carried = self.tensors[x], self.fresh("v")
        text, tensors = self._body(
            {carried: Tensor(start.arrays, start.shaken, False)}, self.pick(1, 3)
        )
        count, going, still, new, kept = (self.fresh("t") for _ in range(5))
        trips = self.constant(self.pick(1, 2, 3))
        scanned = self.pick(*(name for name, y in tensors.items() if y.dtype.kind == "f"))
        following = self._like(start, tensors)
        if [y.shape for y in tensors[following].arrays] != [y.shape for y in start.arrays]:
            scanned = count  # What is scanned must keep its shape.
        ends = f"{still} = Identity({going}) {new} = Identity({following})"
        head = f"g (int64 {count}, bool {going}, {carried}) => ({still}, {new}, {kept})"
        body = f"{head} {{ {text} {ends} {kept} = Identity({scanned}) }}"
        return nodes.Call(f'Loop({trips}, "", {x}) <body = {body}>', outputs=2, exact=False)


def size_of(x):
    return abs(x[np.isfinite(x)].astype(float)).max(initial=0)
