"""Maps operators to the functions that build them.

A lowering's positional parameters take the node's inputs, and any parameter takes the attribute of
its name (in snake case). So `axes` may be an attribute in one opset and an input in the next. The
annotations say what is accepted, and an attribute without a parameter refuses the model.
"""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
import onnx

from castiron import ir
from castiron.base.dtypes import FLOAT32, Array, DType
from castiron.base.errors import ModelError
from castiron.frontends.onnx.files import dtype_of
from castiron.ir import Dim, Shape, Value
from castiron.ops import casting
from castiron.ops.containers import Item

ML, MICROSOFT, TRAINING = "ai.onnx.ml", "com.microsoft", "ai.onnx.preview.training"
NEWEST_OPSETS = {"": 29, ML: 5, MICROSOFT: 1, TRAINING: 1, "ai.onnx.preview": 1}
"""The newest versions that the lowerings were checked against."""


def _sizes(given: Value | list[int]) -> Shape:
    return ir.to_dims(given) if isinstance(given, Value) else tuple(_expect(given, list[int]))


def _size(given: Value | int) -> Dim:
    return ir.to_dim(given) if isinstance(given, Value) else _expect(given, int)


# What may come as a tensor or as an attribute:
Sizes: TypeAlias = Annotated[Shape, _sizes]
Size: TypeAlias = Annotated[Dim, _size]
Ints: TypeAlias = Annotated[tuple[int, ...], lambda x: ir.static(_sizes(x), "a list of axes")]
Int: TypeAlias = Annotated[int, lambda x: ir.static([_size(x)], "an axis or a mode")[0]]
Number: TypeAlias = Annotated[
    Value | float, lambda x: ir.reshape(x, []) if isinstance(x, Value) else _expect(x, float)
]
Floats: TypeAlias = Annotated[
    Value, lambda x: x if isinstance(x, Value) else ir.constant(_expect(x, list[float]), FLOAT32)
]
# Attributes:
Type: TypeAlias = Annotated[DType | None, lambda x: dtype_of(x) if _expect(x, int) else None]
Tensor: TypeAlias = Annotated[Array, lambda x: _expect(x, np.ndarray)]


@typing.runtime_checkable
class Body(Protocol):
    """A graph attribute. Calling it builds it in place."""

    input_types: Sequence[onnx.TypeProto]
    output_types: Sequence[onnx.TypeProto]

    def __call__(self, *arguments: Item) -> list[Item]: ...


@dataclass(frozen=True)
class Choice:
    """What a lowering returns to have one of two graphs give its results."""

    condition: Dim
    if_true: Body
    if_false: Body


@dataclass(frozen=True)
class Site:
    """A parameter named `site` receives this."""

    opset: int
    outputs: int


Results: TypeAlias = Item | Sequence[Item | None] | Choice


def _expect(given: Any, annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return arguments[1](given)
    if origin in (typing.Union, types.UnionType):
        options = [each for each in arguments if each is not type(None)]
        if given is None and len(options) < len(arguments):
            return None
        if len(options) == 1:
            return _expect(given, options[0])
        fits = isinstance(given, tuple(options))
    elif annotation is None:
        raise TypeError("is not supported")
    elif origin is Literal:
        if given not in arguments:
            raise TypeError(f"must be one of {', '.join(map(repr, arguments))}, not {given!r}")
        fits = True
    elif origin is list and isinstance(given, list):
        return [_expect(element, arguments[0]) for element in given]
    elif annotation in (bool, float) and isinstance(given, int):
        return annotation(given)
    else:
        fits = isinstance(given, origin or annotation)
    if not fits:
        raise TypeError("is missing" if given is None else f"cannot be {_describe(given)}")
    return given


def _describe(given: object) -> str:
    return "a tensor" if isinstance(given, Value | np.ndarray) else f"a {type(given).__name__}"


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Results]
    opsets: range
    widens: bool
    """Whether 16-bit floats are computed in float32, and the results rounded back."""

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function, eval_str=True).parameters

    def __call__(
        self, inputs: Sequence[Item | None], attributes: Mapping[str, Any], site: Site
    ) -> Results:
        tensors = [x for x in inputs if isinstance(x, Value) and casting.is_floating(x.dtype)]
        if not (self.widens and any(casting.is_half(x.dtype) for x in tensors)):
            return self._call(inputs, attributes, site)
        inputs = [casting.widen_operand(x) if x in tensors else x for x in inputs]
        results, dtype = self._call(inputs, attributes, site), tensors[0].dtype

        def narrowed(result: Any) -> Any:
            rounds = (
                isinstance(result, Value) and result.dtype == FLOAT32 and casting.is_half(dtype)
            )
            return casting.round_result(result, dtype) if rounds else result

        return list(map(narrowed, results)) if isinstance(results, Sequence) else narrowed(results)

    def _call(
        self, inputs: Sequence[Item | None], attributes: Mapping[str, Any], site: Site
    ) -> Results:
        named = {re.sub("(?<=[a-z])([A-Z])", r"_\1", k).lower(): v for k, v in attributes.items()}
        named.pop("consumed_inputs", None)  # A hint about memory in the first opset.
        pending, positional, keywords = list(inputs), [], dict[str, Any]()
        for name, parameter in self._parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += [_argument(parameter, each) for each in pending]
                pending = []
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords, named = keywords | named, {}
            elif parameter.kind is parameter.KEYWORD_ONLY:
                keywords[name] = (
                    site if name == "site" else _argument(parameter, named.pop(name, None))
                )
            else:
                given = pending.pop(0) if pending else None
                positional.append(
                    _argument(parameter, named.pop(name, None) if given is None else given)
                )
        if pending:
            raise ModelError(f"it has {len(inputs)} inputs, which is {len(pending)} too many")
        if named:
            raise ModelError(f"the attribute {next(iter(named))!r} is not supported")
        return self.function(*positional, **keywords)


def _argument(parameter: inspect.Parameter, given: Any) -> Any:
    if given is None and parameter.default is not parameter.empty:
        return parameter.default
    try:
        return _expect(given, parameter.annotation)
    except TypeError as error:
        raise ModelError(f"{parameter.name!r} {error}") from None


def with_attributes(
    function: Callable[..., T], attributes: Mapping[str, Any], *inputs: Item | None
) -> T:
    """Call a helper as lowerings are called, for attributes that several operators share."""
    lowering = _HELPERS.setdefault(function, Lowering(typing.cast(Any, function), range(0), False))
    return typing.cast(T, lowering(inputs, attributes, Site(0, 0)))


T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Results])
_HELPERS: dict[object, Lowering] = {}
LOWERINGS: dict[tuple[str, str], list[Lowering]] = {}


def lowers(
    *operators: str, domain: str = "", since: int = 1, until: int | None = None, widens: bool = True
) -> Callable[[F], F]:
    """`until` is the last opset that the function serves."""

    def register(function: F) -> F:
        opsets = range(since, (until or NEWEST_OPSETS[domain]) + 1)
        for operator in operators:
            LOWERINGS.setdefault((domain, operator), []).append(Lowering(function, opsets, widens))
        return function

    return register


def moves(*operators: str, since: int = 1, until: int | None = None) -> Callable[[F], F]:
    """`lowers`, for an operator that only rearranges elements of any dtype."""
    return lowers(*operators, since=since, until=until, widens=False)


def find_lowering(domain: str, operator: str, opset: int) -> Lowering | None:
    return next((x for x in LOWERINGS.get((domain, operator), ()) if opset in x.opsets), None)
