"""A model's inputs and outputs. The files have no types, and do not tell inputs from weights."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from castiron import ir
from castiron.base.artifact import Interface, Placeholder, Question, Signature, Unknown, Variant
from castiron.base.dtypes import FLOAT32, UNKNOWN, kind_of, name_of
from castiron.base.errors import InputError, ModelError, OperandError, listed
from castiron.base.limits import MAX_FOLDED
from castiron.base.source import INIT, Caffe2Source
from castiron.frontends.caffe2.importer import Importer, read
from castiron.frontends.caffe2.nets import CONTROL, Net, NetFile, Operator, read_net
from castiron.frontends.caffe2.operators.quantised import with_scale
from castiron.frontends.caffe2.registry import LEARNT, LIKELY_DTYPES, LOWERINGS
from castiron.frontends.files import GET_IT_AGAIN
from castiron.frontends.interface import Inputs, UnknownsError, check_declared, expose, pinned
from castiron.frontends.paths import Path
from castiron.frontends.survey import Survey
from castiron.ir import Region, Value
from castiron.ops.dequantised import Quantised

_WRONG_INIT_NET = "; the init net {} lacks weights, so it may be another model's"


class Caffe2Model:
    """A model that has been read and looked through, but not yet imported.

    Any blob of the init net can be declared or fed, and is then an input instead of a constant.
    """

    external_locations = (INIT,)

    def __init__(self, source: Caffe2Source, variant: Variant) -> None:
        predict, init = _read_both(source)
        outputs = predict.outputs if variant.outputs is None else variant.outputs
        if not outputs:
            raise ModelError(
                f"the predict net {source.name} has no external_output; name the outputs to compute"
            )
        feedable = dict.fromkeys([*predict.inputs, *predict.net.reads, *sorted(init.writes)])
        if absent := [x for x in outputs if x not in feedable and x not in predict.net.writes]:
            error = ModelError if variant.outputs is None else InputError
            raise error(
                f"nothing in the model makes the output {absent[0]!r}; "
                f"choose from {listed(sorted(predict.net.writes))}"
            )
        check_declared(variant, feedable)

        self._variant, self._net = variant, predict.net.pruned(outputs)
        needed = {*self._net.reads, *(x for x in outputs if x not in self._net.always_writes)}
        self._init = init.pruned(needed)
        declared = dict(variant.shapes).keys() | dict(variant.dtypes).keys()
        self._dummies = self._find_dummies() - declared
        # What some branch makes is no input, if the file has a list of inputs that omits it.
        branching = {name for x in self._net.operators for name in x.writes - x.always_writes}
        unmade = needed - init.writes - (branching - set(predict.inputs or feedable))
        self._placeholders = {name: self._placeholder(name) for name in feedable}
        required = unmade | declared
        shown = required | self._dummies
        lacks_weights = any(self._role(name) in LEARNT for name in unmade - declared)
        self.signature = Signature(
            tuple(x for name, x in self._placeholders.items() if name in shown),
            tuple(Placeholder(name, UNKNOWN, None) for name in outputs),
            tuple(x for name, x in self._placeholders.items() if name not in required),
            untyped=frozenset(feedable.keys() - dict(variant.dtypes).keys()),
            hint=_WRONG_INIT_NET.format(source.init.name) if lacks_weights else "",
        )
        used = Counter(x.type for x in (*self._net.walk(), *self._init.walk()))
        self.survey = Survey(used, used.keys() - LOWERINGS.keys() - set(CONTROL))
        self.opsets: dict[str, int] = {}
        self.file_bytes = source.predict.size + source.init.size

    def _role(self, name: str) -> str:
        """The name of the parameter that first takes a blob."""
        if name not in self._net.reads:
            return ""
        operator, position = self._net.reads[name]
        parameters = _parameters(operator)
        return parameters[position] if position < len(parameters) else ""

    def _placeholder(self, name: str) -> Placeholder:
        dtype = dict(self._variant.dtypes).get(name, LIKELY_DTYPES.get(self._role(name), FLOAT32))
        if kind_of(dtype) == "V":
            raise InputError(f"input {name!r} of a Caffe2 model cannot be {name_of(dtype)}")
        return pinned(Placeholder(name, dtype, None), dict(self._variant.shapes).get(name))

    def _find_dummies(self) -> set[str]:
        """Exporters fill each true input with one zero, only so that its name exists."""
        makers = {name: each for each in self._init.operators for name in each.writes}
        first = self._net.operators[0].inputs[:1] if self._net.operators else []
        return {
            name
            for name, maker in makers.items()
            if name in self._net.reads
            and self._role(name) not in LEARNT
            and (_fills_one_zero(maker) or ([name] == first and maker.type == "ConstantFill"))
        }

    def build(self) -> tuple[Region, Interface] | Question:
        self.survey.require_support()
        region = Region()
        builder = ir.Builder(region, speculate=self._variant.speculate, foldable=MAX_FOLDED)
        try:
            fed = self._fed()
            with builder.inside(builder.scope):
                try:
                    return region, self._import(fed)
                except OperandError as error:
                    raise self._blame(error, fed) from None
        except UnknownsError as needs:
            return Question(self.signature, needs.unknowns)

    def _fed(self) -> list[Placeholder]:
        """The inputs of this variant, with their dtypes and ranks."""
        variant, answers = self._variant, dict(self._variant.answers)
        optional = {each.name for each in self.signature.initializers}
        names = [
            x for x in self._placeholders if x not in optional or x in variant.fed_initializers
        ]
        unknowns = [Unknown(name, "presence") for name in sorted(self._dummies - set(names))]
        unknowns += [Unknown(x, "rank") for x in names if self._placeholders[x].shape is None]
        if unknowns or answers or variant.fed_initializers:  # Otherwise the likely ones are tried.
            unknowns += [Unknown(x, "dtype") for x in names if x in self.signature.untyped]
        if unanswered := [each for each in unknowns if each not in answers]:
            raise UnknownsError(unanswered)
        return [
            Placeholder(
                each.name,
                answers.get(Unknown(each.name, "dtype"), each.dtype),
                (None,) * answers[Unknown(each.name, "rank")] if each.shape is None else each.shape,
            )
            for each in map(self._placeholders.__getitem__, names)
        ]

    def _blame(self, error: OperandError, fed: list[Placeholder]) -> Exception:
        """Operands that do not fit are most often the fault of the inputs."""
        names = [each.name for each in fed]
        if unfed := sorted(self._dummies - set(names)):
            return InputError(f"the feed lacks {listed(unfed)}, and without that: {error}")
        if self._variant.answers:
            given = ", ".join(f"{x.name!r} {x.dtype} of rank {len(x.shape or ())}" for x in fed)
            return InputError(f"{error}\n  inputs: {given}") if fed else error
        if doubtful := [x for x in names if x in self.signature.untyped and not self._is_sure(x)]:
            return UnknownsError(Unknown(name, "dtype") for name in doubtful)
        return error

    def _is_sure(self, name: str) -> bool:
        """Whether the likely dtype of an input is all but certain."""
        reader = self._net.reads.get(name)
        return not reader or self._role(name) in LIKELY_DTYPES or "bias" in _parameters(reader[0])

    def _import(self, fed: list[Placeholder]) -> Interface:
        inputs, path = Inputs(fed, self._variant), Path()
        outputs = [each.name for each in self.signature.outputs]
        constants = sorted({*self._net.reads, *outputs} & self._init.writes - inputs.items.keys())
        with inputs.asking():
            Importer(is_init=True).net(self._init, path, constants)
            path.each(lambda end: end.values.update({x: read(end, x) for x in constants}))
            path.close(constants)
            path.values.update(inputs.items)
            for name, scale, zero in self._variant.quantised:
                codes = inputs.items[name]
                assert isinstance(codes, Value)
                path.values[name] = with_scale(codes, scale, zero)
            Importer(is_init=False).net(self._net, path, outputs)
        path.each(partial(_keep_outputs, outputs))
        any_rank = list(filter(path.wrap_if_ranks_differ, outputs))
        typed, ports = expose(self.signature.outputs, path.close(outputs), inputs, any_rank)
        shown = {each.name for each in self.signature.inputs}
        signature = replace(
            self.signature, inputs=tuple(x for x in fed if x.name in shown), outputs=typed
        )
        return Interface(signature, inputs.ports, ports, ())


def _read_both(source: Caffe2Source) -> tuple[NetFile, Net]:
    predict, init = read_net(source.predict), read_net(source.init).net
    if not source.predict.size:  # An init net may well be: some models have no weights.
        raise ModelError(f"{source.predict.name} is empty; {GET_IT_AGAIN}")
    if init.reads and not predict.net.reads:
        raise ModelError(
            f"the nets are swapped: {source.predict.name} is the init net, "
            f"and {source.init.name} the predict net"
        )
    if init.reads:
        raise ModelError(f"{source.init.name} is not an init net: it reads {listed([*init.reads])}")
    return predict, init


def _parameters(operator: Operator) -> list[str]:
    if operator.type in CONTROL:
        return ["condition"]
    return LOWERINGS[operator.type].input_names if operator.type in LOWERINGS else []


def _fills_one_zero(operator: Operator) -> bool:
    if operator.type not in ("ConstantFill", "GivenTensorFill"):
        return False
    arguments = operator.arguments()
    fill = arguments.get("values", arguments.get("value", 0))
    return arguments.get("shape") in ([1], [1, 1]) and not np.any(fill)


def _keep_outputs(names: list[str], end: Path) -> None:
    """A quantised blob leaves as its codes."""
    for name in names:
        blob = read(end, name)
        end.values[name] = blob.codes if isinstance(blob, Quantised) else blob
