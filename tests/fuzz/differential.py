"""Compares castiron with ONNX Runtime on a random graph, and shrinks a graph that fails."""

import pickle
import warnings
from dataclasses import dataclass, replace

import numpy as np
from onnx.reference import ReferenceEvaluator

import castiron
from castiron.api import variants
from castiron.api.model import open_source
from castiron.base.artifact import Variant
from castiron.base.cpu import host_can_run, host_cpu, named_cpu
from castiron.compiler import compile_variant
from fuzz import guards
from fuzz.graphs import Graph, size_of
from fuzz.isolation import fault_of


@dataclass(frozen=True)
class Case:
    seed: int
    graph: Graph
    steps: tuple
    outputs: tuple

    @property
    def inputs(self):
        made = {name for step in self.steps for name in step.outputs}
        used = (name for step in self.steps for name in self.graph.operands(step))
        return [name for name in dict.fromkeys(used) if name not in made]

    def model(self):
        graph = self.graph
        model = graph.model(self.steps, self.inputs, self.outputs, dynamic=False)
        for value in model.graph.input:
            shapes = [x.shape for x in graph.tensors[value.name].arrays]
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if axis in graph.dynamic or len({shape[axis] for shape in shapes}) > 1:
                    dim.Clear()
        return model

    def needed_for(self, outputs):
        wanted, steps = set(outputs), []
        for step in reversed(self.steps):
            if wanted & set(step.outputs):
                wanted.update(step.names)
                steps.insert(0, step)
        return replace(self, steps=tuple(steps), outputs=tuple(outputs))

    def smaller(self):
        size = len(self.steps), len(self.outputs)
        for name in (name for step in self.steps for name in step.outputs):
            if (len((other := self.needed_for([name])).steps), 1) < size:
                yield other
        for step in reversed(self.steps[:-1]):  # Its results become inputs.
            others = replace(self, steps=tuple(x for x in self.steps if x is not step))
            if not set(step.outputs) & set(self.outputs):
                yield others.needed_for(self.outputs)

    def __str__(self):
        tensors, constants = self.graph.tensors, self.graph.constants
        lines = [
            f"{x}: {tensors[x].dtype} {[y.shape for y in tensors[x].arrays]}" for x in self.inputs
        ]
        used = {x: constants[x] for step in self.steps for x in step.names if x in constants}
        lines += [f"{k}: {x.tolist() if x.size < 9 else x.shape}" for k, x in used.items()]
        heading = f"outputs {self.outputs}, dynamic axes {self.graph.dynamic}"
        return "\n".join([heading, *lines, *map(str, self.steps)])


def random_case(seed):
    graph = Graph(seed)
    graph.grow(graph.pick(4, 8, 14))
    made = [name for step in graph.steps for name in step.outputs]
    outputs = dict.fromkeys([made[-1], graph.pick(*made), graph.pick(*made)] if made else [])
    return Case(seed, graph, tuple(graph.steps), ()).needed_for(list(outputs))


def _disagreement(found, expected, tensor, feed_number):
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"it is {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
    slack = 0
    if not tensor.exact:
        with np.errstate(invalid="ignore"):
            slack = 3 * size_of(tensor.shaken[feed_number] - tensor.arrays[feed_number]) + 1e-6
    wrong = ~np.isclose(found, expected, 0, slack, equal_nan=True)
    return (
        wrong.any()
        and f"{wrong.sum()} of {wrong.size} differ, as {found[wrong][0]} from {expected[wrong][0]}"
    )


def _by_reference(model, feed, name):
    try:
        with warnings.catch_warnings(action="ignore"):
            return ReferenceEvaluator(model).run([name], feed)[0]
    except Exception:  # It has gaps, and then ONNX Runtime's word stands.
        return None


def _cpus():
    narrow = named_cpu("x86-64-v3")
    return [narrow if host_can_run(narrow) else host_cpu(), *[host_cpu()] * 3]


def warm_up():
    """Do once what each child would have to."""
    source = open_source(random_case(0).model())
    for cpu in set(_cpus()):
        compile_variant(source, Variant(), cpu)


def compare(case):
    """A third of the seeds check memory at each end, and a quarter use AVX2's registers."""
    if checks := case.seed % 3:
        guards.turn_on(at_end=checks == 1)
    variants.host_cpu = lambda: _cpus()[case.seed % 4]
    proto, tensors = case.model(), case.graph.tensors
    guards.keep(model := castiron.compile(proto, cache=False))
    for number in range(len(tensors[case.outputs[0]].arrays)):
        feed = {
            x: guards.guarded_copy(tensors[x].arrays[number], at_end=checks == 1)
            for x in case.inputs
        }
        for name, found in model.run(feed).items():
            tensor = tensors[name]
            if problem := _disagreement(found, tensor.arrays[number], tensor, number):
                # Where the two engines part, the specification's own implementation decides.
                third = _by_reference(proto, feed, name)
                if third is None or _disagreement(found, np.asarray(third), tensor, number):
                    return f"{name}, for feed {number}: {problem}"
    return ""


def _grow_into(path, seed):
    path.write_bytes(pickle.dumps(random_case(seed)))


def trial(seed, folder):
    """A report on the smallest graph that fails, or nothing."""
    if fault_of(_grow_into, path := folder / f"{seed}.pickle", seed):
        return None  # ONNX Runtime crashed.
    case = pickle.loads(path.read_bytes())
    path.unlink()
    if not (fault := case.steps and fault_of(compare, case)):
        return ""
    while found := next(((x, y) for x in case.smaller() if (y := fault_of(compare, x))), None):
        case, fault = found
    return f"{fault}\n{case}"
