"""The checking mode: a stray access crashes, and an uninitialised one reads NaN or -1.

Each input and intermediate, and the scratch memory, gets poisoned pages of its own, with an
inaccessible one directly before or after it. It cannot be undone, so use it in a child process.
"""

import ctypes
import mmap

import numpy as np

from castiron import schedule
from castiron.base.abi import ENTRY, WORD, Block, Header, Status, Support
from castiron.runtime import loading, session
from castiron.schedule import memory

_PAGE = mmap.PAGESIZE
_Resize = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 3)
_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)
_kept = []


def keep(model):
    _kept.append(model)


def _words(address, count):
    return (ctypes.c_int64 * count).from_address(address)


def _guarded(size, *, at_end):
    """The address of some poisoned bytes."""
    room = -(-size // _PAGE) * _PAGE
    _kept.append(pages := mmap.mmap(-1, room + 2 * _PAGE))
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + _PAGE
    ctypes.memset(start, 0xFF, room)
    assert _protect(start - _PAGE, _PAGE, 0) == _protect(start + room, _PAGE, 0) == 0
    return start + (room - size) * at_end


def guarded_copy(array, *, at_end):
    address = _guarded(array.nbytes, at_end=at_end)
    copy = np.ndarray(
        array.shape, array.dtype, (ctypes.c_char * array.nbytes).from_address(address)
    )
    copy[...] = array
    return copy


def turn_on(*, at_end):
    """For models that are compiled from now on. Pass them to `keep`, since they cannot be freed."""
    output_counts = []

    def unshared_slots(lives):
        return {buffer: number for number, buffer in enumerate(lives)}

    def plan_memory(program, earlier=None):
        output_counts.append(len(program.outputs))
        return usual_plan(program, earlier)

    def load_model(code, support):
        outputs, imports = output_counts[-1], dict(support.addresses)
        for name in (Support.RESERVE, Support.GROW):
            _kept.append(hook := _resizer(_Resize(imports[name]), name, outputs, at_end))
            imports[name] = ctypes.cast(hook, ctypes.c_void_p).value
        return loading.Library(code, [ENTRY], imports)

    usual_plan, schedule.plan_memory = schedule.plan_memory, plan_memory
    memory._fits_arena, memory._share_slots = lambda buffer, life: False, unshared_slots
    session.load_model = load_model


def _resizer(usual, name, outputs, at_end):
    @_Resize
    def resize(context, slot, size):
        block = _words(slot, len(Block))
        number = ((slot - context) // WORD - Header.SLOTS) // len(Block)
        if number < outputs or size > 2**30:  # Python comes to own and free an output.
            status = usual(context, slot, size)
            if status == Status.OK and name == Support.RESERVE:
                ctypes.memset(block[Block.DATA], 0xFF, size)
            return status
        fresh = _guarded(size, at_end=at_end)
        if name == Support.GROW:
            ctypes.memmove(fresh, block[Block.DATA], min(block[Block.CAPACITY], size))
        block[Block.DATA], block[Block.CAPACITY] = fresh, size
        return Status.OK

    return resize
