"""The calling convention between a compiled model, the support object and their host.

A model object exports one function:

    int64 castiron_run(int64 *context, tensor *inputs, tensor *outputs, block *offers)

It returns a `Status`, or `FIRST_CHECK` plus the number of the check that failed. The context is a
zeroed array of 64-bit words: a `Header`, then the slots (one `Block` each), then words that only
the model understands. `offers` has a block for each output, its capacity counted in elements: the
model writes the output there if it fits, and in a slot of the context if not.
"""

from enum import IntEnum, StrEnum

ENTRY = "castiron_run"
ALIGNMENT = 64
WORD = 8
MAX_REPORTED_VALUES = 4


class Status(IntEnum):
    OK = 0
    OUT_OF_MEMORY = 1  # The first reported value is the size asked for.
    TIMED_OUT = 2
    INTERRUPTED = 3


FIRST_CHECK = len(Status)


class Header(IntEnum):
    """Word offsets at the start of a context."""

    WEIGHTS = 0
    THREADS = 1
    SLOT_COUNT = 2
    TIMEOUT = 3  # In nanoseconds; 0 for none.
    STARTED = 4  # When this run first read the clock; 0 until then.
    POLLED = 5
    INTERRUPT_HOOK = 6  # `int64 hook(void)`, which returns nonzero to stop the run; or null.
    ENTROPY = 7  # Seeds the random operators that have no seed of their own.
    DRAWS = 8  # How many times random operators have run in this context.
    REPORTED = 9  # The numbers in a failed check's message.
    SLOTS = REPORTED + MAX_REPORTED_VALUES


class Block(IntEnum):
    """Word offsets in the description of a piece of memory."""

    DATA = 0
    CAPACITY = 1


class Tensor(IntEnum):
    """Word offsets in `struct { void *data; int64 *shape; int32 rank; int32 dtype; }`."""

    DATA = 0
    SHAPE = 1
    RANK_AND_DTYPE = 2


class Support(StrEnum):
    """The names that the support object exports."""

    PARALLEL = "castiron_parallel"
    RESET_POOL = "castiron_reset_pool"
    RESERVE = "castiron_reserve"
    GROW = "castiron_grow"
    TRIM = "castiron_trim"
    POLL = "castiron_poll"
    CALL_FROM_PYTHON = "castiron_call_from_python"
    CHECK_SIGNALS = "castiron_check_signals"


class Call(IntEnum):
    """Word offsets in the record that Python hands to `Support.CALL_FROM_PYTHON`."""

    ENTRY = 0
    CONTEXT = 1
    INPUTS = 2
    OUTPUTS = 3
    OFFERS = 4


RESHAPED = -1
"""Replaces `Status.OK` in a call from Python if some output has not the shape of its offer."""
