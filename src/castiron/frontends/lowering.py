"""Calls the function that builds an operator, in any format.

Its positional parameters take the operator's inputs, and any parameter takes the attribute of its
name (in snake case). So `axes` may be an attribute in one model and an input in the next. The
annotations say what is accepted, and an attribute without a parameter refuses the model. A
parameter named `site` receives whatever else the frontend knows about the operator.
"""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, Literal, TypeAlias, TypeGuard, TypeVar

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT32, Array
from castiron.base.errors import Cause, ModelError
from castiron.ir import Dim, Shape, Value
from castiron.ops import casting
from castiron.ops.containers import Item, form_of
from castiron.ops.dequantised import Quantised

T = TypeVar("T")


def _sizes(given: Value | list[int]) -> Shape:
    return ir.to_dims(given) if isinstance(given, Value) else tuple(expect(given, list[int]))


def _size(given: Value | int) -> Dim:
    return ir.to_dim(given) if isinstance(given, Value) else expect(given, int)


def _count(given: int) -> int:
    if expect(given, int) < 1:
        raise TypeError(f"must be at least 1, not {given}")
    return given


# What may come as a tensor or as an attribute:
Sizes: TypeAlias = Annotated[Shape, _sizes]
Size: TypeAlias = Annotated[Dim, _size]
Ints: TypeAlias = Annotated[tuple[int, ...], lambda x: ir.static(_sizes(x), "a list of axes")]
Int: TypeAlias = Annotated[int, lambda x: ir.static([_size(x)], "an axis or a mode")[0]]
Number: TypeAlias = Annotated[
    Value | float, lambda x: ir.reshape(x, []) if isinstance(x, Value) else expect(x, float)
]
Floats: TypeAlias = Annotated[
    Value, lambda x: x if isinstance(x, Value) else ir.constant(expect(x, list[float]), FLOAT32)
]
# Only an attribute:
Count: TypeAlias = Annotated[int, _count]
Tensor: TypeAlias = Annotated[Array, lambda x: expect(x, np.ndarray)]


class _UnknownChoiceError(TypeError):
    """An attribute has a value, such as a mode, that the operator does not know."""


def expect(given: Any, annotation: Any) -> Any:
    """`given`, as a parameter with this annotation takes it. A `TypeError` says why it cannot."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return arguments[1](given)
    if origin in (typing.Union, types.UnionType):
        options = [each for each in arguments if each is not type(None)]
        if given is None and len(options) < len(arguments):
            return None
        if len(options) == 1:
            return expect(given, options[0])
        fits = isinstance(given, tuple(options))
    elif annotation is None:
        raise TypeError("is not supported")
    elif origin is Literal:
        fits = isinstance(given, int | float | str)
        if fits and given not in arguments:
            raise _UnknownChoiceError(
                f"must be one of {', '.join(map(repr, arguments))}, not {given!r}"
            )
    elif origin is list and isinstance(given, list):
        return [expect(element, arguments[0]) for element in given]
    elif annotation in (bool, float) and isinstance(given, int):
        return annotation(given)
    else:
        fits = isinstance(given, origin or annotation)
    if not fits:
        raise TypeError("is missing" if given is None else f"cannot be {_kind_of(given)}")
    return given


def _kind_of(given: object) -> str:
    if isinstance(given, Quantised):
        return "a quantised tensor"
    return "a tensor" if isinstance(given, Value | np.ndarray) else f"a {type(given).__name__}"


def refuse_attributes(names: Iterable[str]) -> None:
    """For those that nothing has taken. To ignore one would be a guess at what it means."""
    for name in names:
        raise ModelError(
            f"the attribute {name!r} is not supported; export the model without it",
            cause=Cause.UNSUPPORTED_ATTRIBUTE,
        )


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    widens: bool = False
    """Whether 16-bit floats are computed in float32, and the results rounded back."""
    hints: Collection[str] = ()
    """Attributes that cannot change a result, and so need no parameter."""

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function, eval_str=True).parameters

    @cached_property
    def input_names(self) -> list[str]:
        """Of the parameters that each take one input."""
        return [k for k, x in self._parameters.items() if x.kind is x.POSITIONAL_OR_KEYWORD]

    def __call__(
        self, inputs: Sequence[Item | None], attributes: Mapping[str, Any], site: object
    ) -> Any:
        floats = [x.dtype for x in inputs if _is_floating(x)]
        if not (self.widens and any(map(casting.is_half, floats))):
            return self._call(inputs, attributes, site)
        inputs = [casting.widen_operand(x) if _is_floating(x) else x for x in inputs]
        results, dtype = self._call(inputs, attributes, site), floats[0]

        def narrowed(result: Any) -> Any:
            if isinstance(result, Value) and result.dtype == FLOAT32 and casting.is_half(dtype):
                return casting.round_result(result, dtype)
            return result

        return list(map(narrowed, results)) if isinstance(results, Sequence) else narrowed(results)

    def _call(
        self, inputs: Sequence[Item | None], attributes: Mapping[str, Any], site: object
    ) -> Any:
        spellings = {_snake_case(name): name for name in attributes}
        named = {
            name: attributes[spelling]
            for name, spelling in spellings.items()
            if name in self._parameters or name not in self.hints
        }

        def attribute(parameter: inspect.Parameter) -> Any:
            what = f"the attribute {spellings.get(parameter.name, parameter.name)!r}"
            return _argument(parameter, named.pop(parameter.name, None), what)

        def input(parameter: inspect.Parameter, position: int) -> Any:
            given = inputs[position] if position < len(inputs) else None
            if given is None and parameter.name in named:
                return attribute(parameter)
            return _argument(parameter, given, f"{parameter.name!r} (input number {position})")

        positional, keywords = list[Any](), dict[str, Any]()
        for name, parameter in self._parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += [input(parameter, at) for at in range(len(positional), len(inputs))]
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords |= {k: named.pop(k) for k in list(named) if k not in self.input_names}
            elif parameter.kind is parameter.KEYWORD_ONLY:
                keywords[name] = site if name == "site" else attribute(parameter)
            else:
                positional.append(input(parameter, len(positional)))
        if len(inputs) > len(positional):
            raise ModelError(f"it has {len(inputs)} inputs, but takes at most {len(positional)}")
        refuse_attributes(map(spellings.__getitem__, named))
        return self.function(*positional, **keywords)


def _is_floating(item: Item | None) -> TypeGuard[Value]:
    return isinstance(item, Value) and casting.is_floating(item.dtype)


def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])([A-Z])", r"_\1", name).lower()


def _argument(parameter: inspect.Parameter, given: Any, what: str) -> Any:
    if given is None and parameter.default is not parameter.empty:
        return parameter.default
    try:
        return expect(given, parameter.annotation)
    except TypeError as error:
        cause = Cause.UNSUPPORTED_ATTRIBUTE if isinstance(error, _UnknownChoiceError) else None
        raise ModelError(f"{what} {error}", cause=cause) from None


def describe(name: str, item: Item | None) -> str:
    """An operand, as messages show it."""
    kind = "omitted" if item is None else item.type if isinstance(item, Value) else form_of(item)
    return f"{name!r} {kind}"


def with_attributes(
    function: Callable[..., T], attributes: Mapping[str, Any], *inputs: Item | None
) -> T:
    """Call a helper as lowerings are called, for attributes that several operators share."""
    return typing.cast(T, _helper(function)(inputs, attributes, None))


_helper = cache(Lowering)  # Reading a signature takes longer than building most operators.
