"""Maps operators to the functions that build them. `frontends.lowering` says how they are called.

A Caffe2 file has no types, so the names of parameters also tell what an input is likely to be.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias, TypeVar

import numpy as np

from castiron import ir
from castiron.base.dtypes import BOOL, INT32, INT64, DType
from castiron.frontends.lowering import Lowering
from castiron.ir import Value
from castiron.ops.containers import Item

LIKELY_DTYPES = {"indices": INT64, "condition": BOOL} | dict.fromkeys(
    ("lengths", "ranges", "offsets"), INT32
)
"""By the name of the parameter that takes the input. Any other is likely to be float32."""

LEARNT = ("weights", "bias", "scale", "mean", "variance", "slope", "table")
"""Parameters that take what training found, as opposed to what the user feeds."""

# Model builders put these on every operator, whether or not it has a use for them.
_HINTS = (
    *("order", "is_test", "use_cudnn", "engine", "cudnn_state", "net_pos", "deterministic"),
    *("exhaustive_search", "cudnn_exhaustive_search", "ws_nbytes_limit", "shared_buffer"),
    *("algo", "force_algo", "force_algo_fwd", "force_algo_dgrad", "force_algo_wgrad"),
    *("convolution_transform_strategy", "float16_compute", "enable_tensor_core"),
    *("no_gradient_to_input", "no_bias", "training_mode", "init_params"),
    "max_output_size",  # Glow's bound on a size that is dynamic here.
)

_DTYPES = {
    "FLOAT": (1, "f4"),
    "INT32": (2, "i4"),
    "BOOL": (5, "?"),
    "UINT8": (6, "u1"),
    "INT8": (7, "i1"),
    "UINT16": (8, "u2"),
    "INT16": (9, "i2"),
    "INT64": (10, "i8"),
    "FLOAT16": (12, "f2"),
    "DOUBLE": (13, "f8"),
}


def _dtype(given: object) -> DType:
    for name, (number, code) in _DTYPES.items():
        if str(given).upper() in (name, str(number)):
            return np.dtype(code)
    raise TypeError("is missing" if given is None else f"cannot be the data type {given!r}")


def _order(given: object) -> str:
    if (order := str(given).upper()) not in ("NCHW", "NHWC"):
        raise TypeError(f"must be 'NCHW' or 'NHWC', not {given!r}")
    return order


Type: TypeAlias = Annotated[DType, _dtype]
Order: TypeAlias = Annotated[Literal["NCHW", "NHWC"], _order]


def channels_first(x: Value, order: Order) -> Value:
    """As `ops` takes images and filters. It is a view, so no element moves."""
    return ir.move_axis(x, -1, 1) if order == "NHWC" else x


def in_order(x: Value, order: Order) -> Value:
    """The reverse of `channels_first`."""
    return ir.move_axis(x, 1, -1) if order == "NHWC" else x


@dataclass(frozen=True)
class Site:
    """A parameter named `site` receives this."""

    outputs: int
    once: int | None
    """In the init net, which runs only once, the number of the operator."""


F = TypeVar("F", bound=Callable[..., Item | Sequence[Item]])
LOWERINGS: dict[str, Lowering] = {}


def lowers(*operators: str, widens: bool = True) -> Callable[[F], F]:
    def register(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function, widens, _HINTS)))
        return function

    return register


def moves(*operators: str) -> Callable[[F], F]:
    """`lowers`, for an operator that leaves 16-bit floats as they are."""
    return lowers(*operators, widens=False)
