"""The primitives: the only operations that passes and kernels have to understand."""

from castiron.ir.primitives.contraction import BlockMatMul, Conv, MatMul, Reduce
from castiron.ir.primitives.control import Check, Draw, Host, If, Loop, ToDims
from castiron.ir.primitives.elementwise import Bitcast, Cast, Elementwise, FromDims, Iota
from castiron.ir.primitives.indexing import Concat, Gather, Scatter
from castiron.ir.primitives.ordering import ArgSort, Cumulative, Forest, NonZero, SuppressBoxes
from castiron.ir.primitives.views import (
    Broadcast,
    Pad,
    Reshape,
    Retype,
    Slice,
    Transpose,
    View,
    Window,
)

__all__ = [
    "ArgSort",
    "Bitcast",
    "BlockMatMul",
    "Broadcast",
    "Cast",
    "Check",
    "Concat",
    "Conv",
    "Cumulative",
    "Draw",
    "Elementwise",
    "Forest",
    "FromDims",
    "Gather",
    "Host",
    "If",
    "Iota",
    "Loop",
    "MatMul",
    "NonZero",
    "Pad",
    "Reduce",
    "Reshape",
    "Retype",
    "Scatter",
    "Slice",
    "SuppressBoxes",
    "ToDims",
    "Transpose",
    "View",
    "Window",
]
