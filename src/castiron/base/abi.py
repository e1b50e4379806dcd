"""The calling convention between a compiled model, the support object and their host.

A model object exports one function:

    int64 castiron_run(int64 *context, tensor *inputs, tensor *outputs, block *offers)

It returns a `Status`, or `FIRST_CHECK` plus the number of the check that failed. The context is a
zeroed array of 64-bit words: a `Header`, then the slots (one `Block` each), then words that only
the model understands. `offers` has a block for each output: the model writes the output there if
the size suits, and otherwise in the slot of the same number, which nothing else uses.

Only tensors cross. A sequence is its elements end to end and a table with a row for each (see
`Element`); a map is its keys and its values; a sequence of maps shares one vector of keys; an
optional is a bool before its content; and a tensor whose rank varies is a sequence of one.
"""

from collections.abc import Sequence
from enum import IntEnum, StrEnum

ENTRY = "castiron_run"
ALIGNMENT = 64
WORD = 8
MAX_REPORTED_VALUES = 4


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Status(IntEnum):
    OK = 0
    OUT_OF_MEMORY = 1  # The first reported value is the size asked for.
    TIMED_OUT = 2
    RAISED = 3  # A hook into Python has left an exception behind.


FIRST_CHECK = len(Status)
OUT_OF_MEMORY_MESSAGE = "out of memory: a tensor needs {:,} bytes; feed less at a time"
_NODE_HINT = "check the shapes and values of the inputs that lead to this node"


def failure_message(place: str, problem: str, values: Sequence[object]) -> str:
    text = problem.format(*values)
    return f"{place}: {text}\n  hint: {_NODE_HINT}" if place else text


class Header(IntEnum):
    """Word offsets at the start of a context."""

    WEIGHTS = 0
    THREADS = 1
    SLOT_COUNT = 2
    TIMEOUT = 3  # In nanoseconds; 0 for none.
    STARTED = 4  # When this run first read the clock; 0 until then.
    POLLED = 5
    INTERRUPT_HOOK = 6  # `int64 hook(void)`, which returns nonzero to stop the run; or null.
    HOST_HOOK = 7  # `status hook(int64 call, int64 *words)`: see `runtime.host`.
    ENTROPY = 8  # Seeds the random operators that have no seed of their own.
    DRAWS = 9  # How many times random operators have run in this context.
    BORROWED = 10  # Nonzero if the slots are the caller's memory, and so can never grow.
    REPORTED = 11  # The numbers in a failed check's message.
    SLOTS = REPORTED + MAX_REPORTED_VALUES


class Block(IntEnum):
    """Word offsets in the description of a piece of memory."""

    DATA = 0
    CAPACITY = 1  # In bytes.


class Tensor(IntEnum):
    """Word offsets in `struct { void *data; int64 *shape; int32 rank; int32 dtype; }`."""

    DATA = 0
    SHAPE = 1
    RANK_AND_DTYPE = 2


class Counter(IntEnum):
    """What a profiled model adds up for each kernel."""

    CALLS = 0
    NANOSECONDS = 1
    FLOPS = 2
    BYTES = 3
    STARTED = 4  # Not a sum: when the latest call began.


class Element(IntEnum):
    """Columns in the table of a sequence. Sizes past an element's rank are 1."""

    START = 0
    RANK = 1
    SIZES = 2


MAX_ELEMENT_RANK = 8
ELEMENT_WORDS = Element.SIZES + MAX_ELEMENT_RANK


class Support(StrEnum):
    """The names that the support object exports."""

    PARALLEL = "castiron_parallel"
    RESET_POOL = "castiron_reset_pool"
    RESERVE = "castiron_reserve"
    GROW = "castiron_grow"
    TRIM = "castiron_trim"
    POLL = "castiron_poll"
    RUN_FROM_PYTHON = "castiron_run_from_python"
    TRIM_FROM_PYTHON = "castiron_trim_from_python"
    CHECK_SIGNALS = "castiron_check_signals"


class Call(IntEnum):
    """Word offsets in the record through which Python runs a model. Ports follow, inputs first."""

    ENTRY = 0
    CONTEXT = 1
    INPUTS = 2
    OUTPUTS = 3
    OFFERS = 4
    INPUT_COUNT = 5
    OUTPUT_COUNT = 6
    NUMPY_API = 7
    SPARES = 8  # A list with the owners of the last two blocks of each output, or None.
    FAIL = 9  # A Python function that raises the error for a status.
    BUSY = 10


class CallPort(IntEnum):
    """Word offsets in the record of one input or output."""

    KEY = 0
    DTYPE = 1
    RANK = 2
    SIZES = 3  # Points to the sizes that an input must have, with -1 for any.
    BOUND = 4  # An array that an output should be written to, or null.
    BOUND_BYTES = 5
    OWNER = 6  # During a run, the object that owns the output's offer, or null.
