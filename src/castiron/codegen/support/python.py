"""The way in from Python: a builtin function, because ctypes would cost more than a small model.

    dict run(dict feed[, int timeout_in_nanoseconds])

Its `self` is a tuple that starts with the `Call` record. It returns None, having done nothing, if
the record is in use or the feed is not exactly what the model takes.

An output stays where the model wrote it: the block moves from its slot to a capsule, which the
array keeps alive. Once the caller has let go of the array, the block is offered to a later run.
"""

from enum import IntEnum

from castiron.base.abi import WORD, Block, Call, CallPort, Header, Status, Support, Tensor
from castiron.base.dtypes import INT32, INT64, UINT8
from castiron.base.limits import MAX_DIM
from castiron.codegen.function import Function
from castiron.codegen.module import Module
from castiron.codegen.values import Pointer, Val

_OBJECT_HEAD = object.__basicsize__ // WORD  # Its last word is the type.
_DENSE_AND_ALIGNED, _WRITABLE = 0x101, 0x400


class _NumPy(IntEnum):
    """Positions in NumPy's table of C functions, which its ABI fixes."""

    ARRAY_TYPE = 2
    NEW_FROM_DESCR = 94
    SET_BASE_OBJECT = 282


class _Array:
    """The first fields of `PyArrayObject`."""

    def __init__(self, array: Val) -> None:
        fields = array.as_pointer(INT64) + _OBJECT_HEAD
        self.data, self.shape, self.dtype = fields[0], fields[2].as_pointer(INT64), fields[5]
        self.rank, self.flags = ((fields + word).of(INT32)[0].cast(INT64) for word in (1, 6))


def _type_of(thing: Val) -> Val:
    return thing.as_pointer(INT64)[_OBJECT_HEAD - 1]


def _identity(dtype: Val) -> Val:
    """The word of `PyArray_Descr` that has the kind, the byte order and the type's number."""
    return dtype.as_pointer(INT64)[_OBJECT_HEAD + 1]


def define_python_calls(module: Module) -> None:
    _define_run(module)
    _define_trim(module)
    fn = Function(module, returns=True)
    state = fn.call("PyGILState_Ensure", INT32)
    raised = fn.call("PyErr_CheckSignals", INT32)
    fn.call_void("PyGILState_Release", state)
    fn.ret(raised.cast(INT64))
    module.export(fn, Support.CHECK_SIGNALS)


class _Caller(Function):
    """A function on a `Call` record. Python objects are integers here."""

    record: Pointer

    def api(self, name: str, *arguments: object) -> Val:
        return self.call(name, INT64, *arguments)

    def release(self, thing: Val) -> None:
        self.call_void("Py_DecRef", thing)

    def keep(self, thing: Val) -> Val:
        self.call_void("Py_IncRef", thing)
        return thing

    def none(self) -> Val:
        return self.imported("_Py_NoneStruct").address()

    def numpy(self, entry: _NumPy) -> Val:
        return self.table(Call.NUMPY_API)[entry]

    def table(self, word: Call) -> Pointer:
        return self.record[word].as_pointer(INT64)

    def port(self, number: Val) -> Pointer:
        return self.record + len(Call) + number * len(CallPort)

    def output_port(self, number: Val) -> Pointer:
        return self.port(self.record[Call.INPUT_COUNT] + number)

    def decline_if(self, condition: Val) -> None:
        with self.when(condition, rare=True):
            self.ret(self.keep(self.none()))


def _define_trim(module: Module) -> None:
    fn = _Caller(module)
    fn.record = fn.pointer_parameter(INT64)
    with fn.when(fn.record[Call.BUSY].eq(0)):
        fn.call_void(Support.TRIM, fn.table(Call.CONTEXT))
        with fn.loop(fn.record[Call.OUTPUT_COUNT] * 2) as i:
            fn.call("PyList_SetItem", INT32, fn.record[Call.SPARES], i, fn.keep(fn.none()))
    module.export(fn, Support.TRIM_FROM_PYTHON)


def _define_run(module: Module) -> None:
    fn = _Caller(module, returns=True)
    owner, arguments = fn.integer_parameter(), fn.pointer_parameter(INT64)
    argument_count, feed = fn.integer_parameter(), arguments[0]
    record = fn.record = _Array(fn.api("PyTuple_GetItem", owner, 0)).data.as_pointer(INT64)
    fn.decline_if(record[Call.BUSY].ne(0) | _type_of(feed).ne(fn.imported("PyDict_Type").address()))
    _take_inputs(fn, feed)
    record[Call.BUSY] = 1
    held = fn.api("PyDict_Copy", feed)  # Another thread may change the feed while we run.
    _make_offers(fn)
    context = fn.table(Call.CONTEXT)
    context[Header.TIMEOUT] = fn.choose(
        argument_count > 1, lambda: fn.api("PyLong_AsLongLong", arguments[1]), lambda: fn.number(0)
    )

    thread = fn.api("PyEval_SaveThread")
    tables = map(fn.table, (Call.INPUTS, Call.OUTPUTS, Call.OFFERS))
    status = fn.call(fn.table(Call.ENTRY), INT64, context, *tables)
    fn.call_void("PyEval_RestoreThread", thread)

    result = fn.choose(status.eq(Status.OK), lambda: _wrap_outputs(fn), lambda: _raise(fn, status))
    record[Call.BUSY] = 0
    fn.release(held)
    fn.ret(result)
    module.export(fn, Support.RUN_FROM_PYTHON)


def _raise(fn: _Caller, status: Val) -> Val:
    with fn.when(fn.api("PyErr_Occurred").eq(0)):
        number = fn.api("PyLong_FromLongLong", status)
        fn.api("PyObject_CallOneArg", fn.record[Call.FAIL], number)
        fn.release(number)
    return fn.number(0)


def _take_inputs(fn: _Caller, feed: Val) -> None:
    fn.decline_if(fn.api("PyDict_Size", feed).ne(fn.record[Call.INPUT_COUNT]))
    with fn.loop(fn.record[Call.INPUT_COUNT]) as i:
        port, tensor = fn.port(i), fn.table(Call.INPUTS) + i * len(Tensor)
        value = fn.api("PyDict_GetItem", feed, port[CallPort.KEY])
        fn.decline_if(value.eq(0))
        fn.decline_if(_type_of(value).ne(fn.numpy(_NumPy.ARRAY_TYPE)))
        array = _Array(value)
        other_type = _identity(array.dtype).ne(_identity(port[CallPort.DTYPE])) | array.rank.ne(
            port[CallPort.RANK]
        )
        fn.decline_if(other_type | (array.flags & _DENSE_AND_ALIGNED).ne(_DENSE_AND_ALIGNED))
        with fn.loop(array.rank) as axis:
            size, wanted = array.shape[axis], port[CallPort.SIZES].as_pointer(INT64)[axis]
            fn.decline_if((wanted < 0).select(size > MAX_DIM, size.ne(wanted)))
        tensor[Tensor.DATA], tensor[Tensor.SHAPE] = array.data, array.shape.address()


def _make_offers(fn: _Caller) -> None:
    with fn.loop(fn.record[Call.OUTPUT_COUNT]) as i:
        port, offer = fn.output_port(i), fn.table(Call.OFFERS) + i * len(Block)
        bound = port[CallPort.OWNER] = port[CallPort.BOUND]

        def offer_a_spare() -> None:
            offer[Block.CAPACITY] = -1
            with fn.loop(2) as age:
                spare = fn.api("PyList_GetItem", fn.record[Call.SPARES], 2 * i + age)
                references = spare.as_pointer(INT32)[0]
                with fn.when(spare.ne(fn.none()) & references.eq(1)):
                    port[CallPort.OWNER] = spare
                    offer[Block.DATA] = fn.api("PyCapsule_GetPointer", spare, 0)
                    offer[Block.CAPACITY] = fn.api("PyCapsule_GetContext", spare)

        def offer_the_bound_array() -> None:
            offer[Block.DATA] = _Array(bound).data
            offer[Block.CAPACITY] = port[CallPort.BOUND_BYTES]

        fn.branch(bound.eq(0), offer_a_spare, offer_the_bound_array)


def _define_free(module: Module) -> str:
    fn = _Caller(module)
    fn.call_void(
        "free", fn.api("PyCapsule_GetPointer", fn.integer_parameter(), 0).as_pointer(UINT8)
    )
    return module.define(fn, "free_capsule")


def _wrap_outputs(fn: _Caller) -> Val:
    results, spares = fn.api("PyDict_New"), fn.record[Call.SPARES]
    with fn.loop(fn.record[Call.OUTPUT_COUNT]) as i:
        port, tensor = fn.output_port(i), fn.table(Call.OUTPUTS) + i * len(Tensor)
        slot, data = fn.table(Call.CONTEXT) + Header.SLOTS + i * len(Block), tensor[Tensor.DATA]
        with fn.when(data.eq(slot[Block.DATA]) & data.ne(0)):
            capsule = fn.api("PyCapsule_New", data, 0, fn.symbol(_define_free(fn.module)))
            fn.call("PyCapsule_SetContext", INT32, capsule, slot[Block.CAPACITY])
            slot[Block.DATA] = slot[Block.CAPACITY] = 0
            # It takes the place of a spare that did not suit, or else of the older one.
            newer = fn.api("PyList_GetItem", spares, 2 * i)
            with fn.when(newer.ne(port[CallPort.OWNER])):
                fn.call("PyList_SetItem", INT32, spares, 2 * i + 1, fn.keep(newer))
            fn.call("PyList_SetItem", INT32, spares, 2 * i, capsule)
            port[CallPort.OWNER] = capsule
        array = fn.call(
            fn.numpy(_NumPy.NEW_FROM_DESCR).as_pointer(UINT8),
            INT64,
            *(fn.numpy(_NumPy.ARRAY_TYPE), fn.keep(port[CallPort.DTYPE])),
            *(port[CallPort.RANK].cast(INT32), tensor[Tensor.SHAPE], 0, data),
            *(data.ne(0).cast(INT32) * _WRITABLE, 0),
        )
        with fn.when(array.eq(0), rare=True):
            # NumPy refuses even an empty array if the product of its other sizes overflows.
            fn.call_void("PyErr_Clear")
            fn.release(results)
            fn.table(Call.CONTEXT)[Header.REPORTED] = 2**63 - 1
            fn.record[Call.BUSY] = 0
            fn.ret(_raise(fn, fn.number(Status.OUT_OF_MEMORY)))
        with fn.when(data.ne(0)):  # Without data, NumPy has made an empty array of its own.
            set_base = fn.numpy(_NumPy.SET_BASE_OBJECT).as_pointer(UINT8)
            fn.call(set_base, INT32, array, fn.keep(port[CallPort.OWNER]))
        fn.call("PyDict_SetItem", INT32, results, port[CallPort.KEY], array)
        fn.release(array)
    return results
