"""Turns the dtypes that can only be moved into unsigned integers, for the kernels' sake."""

from dataclasses import replace

from castiron.base.dtypes import DType, bits_of, kind_of
from castiron.ir import Region, TensorType, Value
from castiron.ir import primitives as p


def erase_dtypes(region: Region) -> None:
    for value in (*region.parameters, *region.results):
        _erase_value(value)
    for node in region.nodes:
        for value in (*node.inputs, *node.outputs):
            _erase_value(value)
        if isinstance(node.op, p.Bitcast):
            node.op = p.Bitcast(_erased(node.op.dtype))
        elif isinstance(node.op, p.If | p.Loop | p.Host):
            node.op = replace(node.op, types=tuple(value.type for value in node.outputs))
        for inner in node.regions:
            erase_dtypes(inner)


def _erased(dtype: DType) -> DType:
    return bits_of(dtype) if kind_of(dtype) == "V" else dtype


def _erase_value(value: Value) -> None:
    if (dtype := _erased(value.dtype)) != value.dtype:
        value.type = TensorType(dtype, value.shape)
        value.data = None if value.data is None else value.data.view(dtype)
