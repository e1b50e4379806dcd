"""The way in from Python. It reads NumPy's arrays itself: asking for an address costs a microsecond.

    status castiron_call_from_python(call, list inputs, list offers)

Both lists hold dense arrays of the right dtypes and ranks. It is entered with the GIL held.
"""

from castiron.base.abi import RESHAPED, WORD, Block, Call, Status, Support, Tensor
from castiron.base.dtypes import INT32, INT64, UINT8
from castiron.codegen.function import Function
from castiron.codegen.module import Module
from castiron.codegen.values import Pointer, Val


class _Array:
    """The first fields of `PyArrayObject`, which NumPy's ABI fixes."""

    def __init__(self, fn: Function, arrays: Pointer, position: Val) -> None:
        item = fn.call("PyList_GetItem", INT64, arrays, position).as_pointer(INT64)
        fields = item + object.__basicsize__ // WORD
        self.data, self.shape = fields[0], fields[2].as_pointer(INT64)
        self.rank = (fields + 1).of(INT32)[0].cast(INT64)


def define_python_calls(module: Module) -> None:
    _define_call(module)
    fn = Function(module, returns=True)
    state = fn.call("PyGILState_Ensure", INT32)
    raised = fn.call("PyErr_CheckSignals", INT32)
    fn.call_void("PyGILState_Release", state)
    fn.ret(raised.cast(INT64))
    module.export(fn, Support.CHECK_SIGNALS)


def _define_call(module: Module) -> None:
    fn = Function(module, returns=True)
    call = fn.pointer_parameter(INT64)
    input_list, offer_list = fn.pointer_parameter(UINT8), fn.pointer_parameter(UINT8)
    entry, context, inputs, outputs, offers = (call[word].as_pointer(INT64) for word in Call)

    with fn.loop(fn.call("PyList_Size", INT64, input_list)) as i:
        array, tensor = _Array(fn, input_list, i), inputs + i * len(Tensor)
        tensor[Tensor.DATA], tensor[Tensor.SHAPE] = array.data, array.shape.address()
    output_count = fn.call("PyList_Size", INT64, offer_list)
    with fn.loop(output_count) as i:
        array, block, size = _Array(fn, offer_list, i), offers + i * len(Block), fn.variable(1)
        with fn.loop(array.rank) as axis:
            size.set(size.get() * array.shape[axis])
        block[Block.DATA], block[Block.CAPACITY] = array.data, size.get()

    thread = fn.call("PyEval_SaveThread", INT64)
    status = fn.call(entry, INT64, context, inputs, outputs, offers)
    fn.call_void("PyEval_RestoreThread", thread)
    with fn.when(status.ne(Status.OK), rare=True):
        fn.ret(status)

    with fn.loop(output_count) as i:
        array = _Array(fn, offer_list, i)
        shape = outputs[i * len(Tensor) + Tensor.SHAPE].as_pointer(INT64)
        with fn.loop(array.rank) as axis, fn.when(array.shape[axis].ne(shape[axis])):
            fn.ret(RESHAPED)
    module.export(fn, Support.CALL_FROM_PYTHON)
