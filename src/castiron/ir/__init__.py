"""The typed SSA graph, and the functions that build it.

The functions append to the builder whose `inside` block is running, as do Python's operators on
values: `ir.exp(x - ir.reduce("max", x, [1]))`.
"""

from castiron.ir.branches import Arm, join
from castiron.ir.building import Builder, Scope, builder
from castiron.ir.compute import elementwise, where, equal, minimum, maximum, clamp, absolute, floor, sqrt, exp, log, log1p, tanh, cast, bitcast, require_one_dtype, require_kind, host, concat, gather, scatter, reduce, cumulative, matmul, conv, argsort, nonzero, suppress_boxes
from castiron.ir.dims import Dim, Shape, Symbol
from castiron.ir.folding import known_data, known_dims, uniform_value
from castiron.ir.graph import Node, Operand, Region, TensorType, Value
from castiron.ir.loops import UNLIMITED, BodyError, Step, loop
from castiron.ir.printer import to_text
from castiron.ir.scalars import NotStaticError, UndecidedError, static, decide, constant, scalar, known, require, require_equal, require_rank, bounded, as_size, is_derived_from_sizes, from_dims, to_dims, to_dim, draw
from castiron.ir.verifier import verify
from castiron.ir.views import resolve_axis, resolve_axes, replaced, reshape, flatten, unsqueeze, squeeze, along, transpose, move_axis, broadcast, broadcast_shape, broadcast_together, full, iota, strided, narrow, pick, flip, pad, window_count, window

__all__ = ['NotStaticError', 'UndecidedError', 'static', 'decide', 'require_kind', 'host', 'Arm', 'BodyError', 'Builder', 'Dim', 'Node', 'Operand', 'Region', 'Scope', 'Shape', 'Step', 'Symbol', 'TensorType', 'UNLIMITED', 'Value', 'absolute', 'along', 'argsort', 'as_size', 'bitcast', 'bounded', 'broadcast', 'broadcast_shape', 'broadcast_together', 'builder', 'cast', 'clamp', 'concat', 'constant', 'conv', 'cumulative', 'draw', 'elementwise', 'equal', 'exp', 'flatten', 'flip', 'floor', 'from_dims', 'full', 'gather', 'iota', 'is_derived_from_sizes', 'join', 'known', 'known_data', 'known_dims', 'log', 'log1p', 'loop', 'matmul', 'maximum', 'minimum', 'move_axis', 'narrow', 'nonzero', 'pad', 'pick', 'reduce', 'replaced', 'require', 'require_equal', 'require_one_dtype', 'require_rank', 'reshape', 'resolve_axes', 'resolve_axis', 'scalar', 'scatter', 'sqrt', 'squeeze', 'strided', 'suppress_boxes', 'tanh', 'to_dim', 'to_dims', 'to_text', 'transpose', 'uniform_value', 'unsqueeze', 'verify', 'where', 'window', 'window_count']
