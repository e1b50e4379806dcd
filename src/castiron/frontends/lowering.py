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
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT32, Array
from castiron.base.errors import ModelError
from castiron.ir import Dim, Shape, Value
from castiron.ops import casting
from castiron.ops.containers import Item, form_of
from castiron.ops.dequantised import Quantised

T = TypeVar("T")


def _sizes(given: Value | list[int]) -> Shape:
    return ir.to_dims(given) if isinstance(given, Value) else tuple(expect(given, list[int]))


def _size(given: Value | int) -> Dim:
    return ir.to_dim(given) if isinstance(given, Value) else expect(given, int)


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
Tensor: TypeAlias = Annotated[Array, lambda x: expect(x, np.ndarray)]


def expect(given: Any, annotation: Any) -> Any:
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
        if given not in arguments:
            raise TypeError(f"must be one of {', '.join(map(repr, arguments))}, not {given!r}")
        fits = True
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
        self, inputs: Sequence[Item | None], attributes: Mapping[str, Any], site: object
    ) -> Any:
        named = {re.sub("(?<=[a-z])([A-Z])", r"_\1", k).lower(): v for k, v in attributes.items()}
        named = {k: v for k, v in named.items() if k in self._parameters or k not in self.hints}
        pending, positional, keywords = list(inputs), [], dict[str, Any]()
        for name, parameter in self._parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += [_argument(parameter, each) for each in pending]
                pending = []
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords |= {k: named.pop(k) for k in list(named) if k not in self.input_names}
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
        return expect(given, parameter.annotation)
    except TypeError as error:
        raise ModelError(f"{parameter.name!r} {error}") from None


def describe(name: str, item: Item | None) -> str:
    """An operand, as messages show it."""
    kind = "omitted" if item is None else item.type if isinstance(item, Value) else form_of(item)
    return f"{name!r} {kind}"


def with_attributes(
    function: Callable[..., T], attributes: Mapping[str, Any], *inputs: Item | None
) -> T:
    """Call a helper as lowerings are called, for attributes that several operators share."""
    lowering = _HELPERS.setdefault(function, Lowering(function))
    return typing.cast(T, lowering(inputs, attributes, None))


_HELPERS: dict[object, Lowering] = {}
