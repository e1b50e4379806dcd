"""The allocator. A slot keeps its memory from run to run, and only ever grows.

status castiron_reserve(context, slot, bytes)   the contents may be lost
status castiron_grow(context, slot, bytes)      the contents are kept
void   castiron_trim(context)                   frees every slot
"""

from castiron.base.abi import ALIGNMENT, Block, Header, Status, Support
from castiron.base.dtypes import INT32, INT64, UINT8
from castiron.codegen.function import Function
from castiron.codegen.module import Module
from castiron.codegen.values import Pointer, Val

_HUGE_PAGE = 2**21
_MADV_HUGEPAGE = 14
_ABSURD = 2**48


def define_allocator(module: Module) -> None:
    _define_resize(module, Support.RESERVE, keep=False)
    _define_resize(module, Support.GROW, keep=True)
    fn = Function(module)
    context = fn.pointer_parameter(INT64)
    with fn.loop(context[Header.SLOT_COUNT]) as number:
        _free(fn, context + Header.SLOTS + number * len(Block))
    module.export(fn, Support.TRIM)


def _free(fn: Function, slot: Pointer) -> None:
    fn.call_void("free", slot[Block.DATA].as_pointer(UINT8))
    slot[Block.DATA] = slot[Block.CAPACITY] = 0


def _define_resize(module: Module, name: str, *, keep: bool) -> None:
    fn = Function(module, returns=True)
    context, slot = fn.pointer_parameter(INT64), fn.pointer_parameter(INT64)
    needed, capacity = fn.integer_parameter(), slot[Block.CAPACITY]
    with fn.when(needed <= capacity):
        fn.ret(Status.OK)

    def fail_if(condition: Val) -> None:
        with fn.when(condition, rare=True):
            context[Header.REPORTED] = needed
            fn.ret(Status.OUT_OF_MEMORY)

    fail_if(context[Header.BORROWED].ne(0))
    if not keep:
        _free(fn, slot)
    # Doubling keeps appending linear; a little slack does the same for sizes that creep up.
    size = needed.min(_ABSURD)
    size = size.max(capacity * 2) if keep else size + (size >> 3)
    huge, found = size >= _HUGE_PAGE, fn.stack(1, INT64)
    error = fn.call("posix_memalign", INT32, found, huge.select(_HUGE_PAGE, ALIGNMENT), size)
    fail_if(error.ne(0))
    data = found[0].as_pointer(UINT8)
    if fn.target.is_linux:
        with fn.when(huge):
            fn.call("madvise", INT32, data, size & -_HUGE_PAGE, fn.constant(_MADV_HUGEPAGE, INT32))
    if keep:
        data.copy_from(slot[Block.DATA].as_pointer(UINT8), capacity)
        _free(fn, slot)
    slot[Block.DATA], slot[Block.CAPACITY] = data.address(), size
    module.export(fn, name)
