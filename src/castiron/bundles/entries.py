"""The functions that a bundle exports, around its programs and a private copy of the support code.

Whatever can be called before the CPU has been checked is portable.
"""

from enum import IntEnum
from itertools import pairwise

from castiron.base.abi import ALIGNMENT, FIRST_CHECK, WORD, Block, Header, Status, Support, Tensor
from castiron.base.artifact import Blame
from castiron.base.dtypes import INT32, INT64, UINT8
from castiron.base.errors import InputError
from castiron.base.limits import MAX_THREADS
from castiron.bundles import checks, messages
from castiron.bundles.bundle import STAMP_BYTES, Bundle, Regions, dtype_number
from castiron.bundles.names import exported_names
from castiron.codegen import Function, Pointer, Val
from castiron.codegen.support import define_support
from castiron.codegen.support.pool import stop_workers
from castiron.schedule import Scheduled

_GLOBALS = "bundle.state"
_CPU_SET_WORDS = 128
_SC_NPROCESSORS_ONLN_ON_MACOS = 58


class _Global(IntEnum):
    """Word offsets in what all contexts of a bundle share."""

    CONTEXTS = 0  # How many there are.
    WATCHES_FORKS = 1
    REFUSAL = 2  # Why `create` or the static entry point last refused to start, or null.


class _Code(IntEnum):
    """What a failed call returns."""

    BAD_INPUT = 1
    RUN_FAILED = 2
    CANNOT_START = 3


def define_entries(bundle: Bundle) -> None:
    module = bundle.module
    define_support(module)
    module.hide_exports()
    module.zeroed_global(_GLOBALS, len(_Global))
    check = checks.define_setup_check(bundle)
    functions = [
        _static_entry(bundle, bundle.regions, check) if bundle.regions else None,
        *(_create(bundle, check), _run(bundle), _error(bundle), _destroy(bundle)),
    ]
    for name, fn in zip(exported_names(bundle.name), functions, strict=True):
        if module.has(name):
            raise InputError(f"the name {bundle.name!r} is used inside the bundle; choose another")
        if fn:
            module.export(fn, name)


class _Context:
    """What `create` returns: a message, blocks for each output, and a context for each program."""

    def __init__(self, bundle: Bundle, start: Pointer) -> None:
        self.message, blocks = start.of(UINT8), len(bundle.interface.outputs) * len(Block)
        self.offers = start + messages.MESSAGE_BYTES // WORD
        self.spares = self.offers + blocks
        """Memory of earlier outputs that was set aside because it came back as an input."""
        self.programs = [self.spares + blocks]
        for program in bundle.programs[:-1]:
            self.programs.append(self.programs[-1] + program.manifest.context_words)

    @staticmethod
    def words(bundle: Bundle) -> int:
        own = messages.MESSAGE_BYTES // WORD + 2 * len(bundle.interface.outputs) * len(Block)
        return own + sum(program.manifest.context_words for program in bundle.programs)


def _slot(context: Pointer, number: Val | int) -> Pointer:
    return context + Header.SLOTS + number * len(Block)


def _start_context(context: Pointer, program: Scheduled, weights: Val, threads: Val | int) -> None:
    """In zeroed memory."""
    context[Header.WEIGHTS], context[Header.THREADS] = weights + STAMP_BYTES, threads
    context[Header.SLOT_COUNT] = program.manifest.slot_count
    if program.is_random:
        context.fn.call("getentropy", INT32, context + Header.ENTROPY, WORD)


def _offer_nothing(offers: Pointer, count: int) -> None:
    with offers.fn.loop(count) as i:
        offers[i * len(Block) + Block.CAPACITY] = -1


def _refuse_if(condition: Val, reason: Val | str, result: int) -> None:
    fn = condition.fn
    with fn.when(condition, rare=True):
        text = fn.data(messages.template(reason)).address() if isinstance(reason, str) else reason
        (fn.symbol(_GLOBALS) + _Global.REFUSAL).release(text)
        fn.ret(result)


def _usable_cores(fn: Function) -> Val:
    if not fn.target.is_linux:
        return fn.call("sysconf", INT64, fn.constant(_SC_NPROCESSORS_ONLN_ON_MACOS, INT32))
    mask, count = fn.stack(_CPU_SET_WORDS, INT64), fn.variable(0)
    error = fn.call("sched_getaffinity", INT32, fn.constant(0, INT32), _CPU_SET_WORDS * WORD, mask)
    with fn.loop(error.eq(0).select(_CPU_SET_WORDS, 0)) as word:
        count.add(mask[word].intrinsic("ctpop"))
    return count.get()


def _create(bundle: Bundle, check: str) -> Function:
    fn = Function(bundle.module, returns=True, portable=True)
    weights, wanted = fn.pointer_parameter(UINT8), fn.integer_parameter().cast(INT32).cast(INT64)
    reason, state = fn.call(check, INT64, weights), fn.symbol(_GLOBALS)
    _refuse_if(reason.ne(0), reason, 0)
    _refuse_if((wanted < 0) | (wanted > MAX_THREADS), f"threads must be 0 to {MAX_THREADS}", 0)
    threads = fn.choose(
        wanted.eq(0), lambda: _usable_cores(fn).max(1).min(MAX_THREADS), lambda: wanted
    )
    memory = fn.call("calloc", INT64, _Context.words(bundle), WORD).as_pointer(INT64)
    _refuse_if(memory.address().eq(0), "out of memory", 0)
    context = _Context(bundle, memory)
    _offer_nothing(context.offers, len(bundle.interface.outputs))
    for own, program in zip(context.programs, bundle.programs, strict=True):
        _start_context(own, program, weights.address(), threads)
    with fn.when((state + _Global.WATCHES_FORKS).compare_and_swap(0, 1)):
        fn.call("pthread_atfork", INT32, 0, 0, fn.symbol(Support.RESET_POOL))
    (state + _Global.CONTEXTS).atomic_add(1)
    fn.ret(memory.address())
    return fn


def _run(bundle: Bundle) -> Function:
    fn, interface = Function(bundle.module, returns=True, portable=True), bundle.interface
    handle, inputs, outputs = (fn.pointer_parameter(INT64) for _ in range(3))
    with fn.when(handle.address().eq(0), rare=True):
        fn.ret(_Code.CANNOT_START)
    context = _Context(bundle, handle)
    context.message[0] = 0
    for side, array, ports in (
        ("inputs", inputs, interface.inputs),
        ("outputs", outputs, interface.outputs),
    ):
        with fn.when(array.address().eq(0) & bool(ports), rare=True):
            messages.append(fn, context.message, f"the {side} are NULL")
            fn.ret(_Code.BAD_INPUT)
    for i, port in enumerate(interface.inputs):
        check = checks.define_input_check(bundle, port)
        with fn.when(fn.call(check, INT64, context.message, inputs + i * len(Tensor)).ne(0)):
            fn.ret(_Code.BAD_INPUT)

    for own in context.programs:
        _protect_inputs(bundle, own, context.spares, inputs)
    for own, program in zip(context.programs, bundle.programs, strict=True):
        status = fn.call(program.entry, INT64, own, inputs, outputs, context.offers)
        with fn.when(status.eq(Status.OK)):
            for i, port in enumerate(interface.outputs):
                word = len(port.shape) | dtype_number(port) << 32
                outputs[i * len(Tensor) + Tensor.RANK_AND_DTYPE] = word
            fn.ret(0)
        code = _code_of(program, status)
        with fn.when(code.ne(0)):
            texts = messages.status_texts(program.manifest.failures)
            text = messages.choose_template(fn, texts, status)
            messages.append(fn, context.message, text, own + Header.REPORTED)
            fn.ret(code)
    fn.ret(_Code.RUN_FAILED)
    return fn


def _code_of(program: Scheduled, status: Val) -> Val:
    """For a failure. It is 0 if the next program should try."""
    codes = {Blame.RUN: _Code.RUN_FAILED, Blame.SPECULATION: 0}
    table = [_Code.RUN_FAILED] * FIRST_CHECK + [codes[x.blame] for x in program.manifest.failures]
    return status.fn.data(bytes(table))[status].cast(INT64)


def _protect_inputs(bundle: Bundle, context: Pointer, spares: Pointer, inputs: Pointer) -> None:
    """An output of the last run may be an input of this one, which must then not write there."""
    fn = context.fn
    with fn.loop(len(bundle.interface.outputs)) as number:
        slot, spare = _slot(context, number), spares + number * len(Block)
        start, size, used = slot[Block.DATA], slot[Block.CAPACITY], fn.variable(fn.holds(0))
        with fn.loop(len(bundle.interface.inputs)) as i:
            offset = inputs[i * len(Tensor) + Tensor.DATA] - start
            used.set(used.get() | (offset >= 0) & (offset < size))
        with fn.when(used.get()):
            for word in Block:
                slot[word], spare[word] = spare[word], slot[word]


def _error(bundle: Bundle) -> Function:
    fn = Function(bundle.module, returns=True, portable=True)
    handle = fn.pointer_parameter(INT64)
    with fn.when(handle.address().eq(0)):
        reason = (fn.symbol(_GLOBALS) + _Global.REFUSAL).atomic_load()
        fn.ret(reason.ne(0).select(reason, fn.data(messages.template("")).address()))
    fn.ret(_Context(bundle, handle).message.address())
    return fn


def _destroy(bundle: Bundle) -> Function:
    fn = Function(bundle.module, portable=True)
    handle = fn.pointer_parameter(INT64)
    with fn.when(handle.address().ne(0)):
        context = _Context(bundle, handle)
        for own in context.programs:
            fn.call_void(Support.TRIM, own)
        with fn.loop(len(bundle.interface.outputs)) as i:
            fn.call_void("free", context.spares[i * len(Block) + Block.DATA].as_pointer(UINT8))
        fn.call_void("free", handle)
        # No thread outlives the last context, so a shared library can be unloaded.
        with fn.when((fn.symbol(_GLOBALS) + _Global.CONTEXTS).atomic_add(-1).eq(1)):
            stop_workers(fn)
    return fn


def _static_entry(bundle: Bundle, regions: Regions, check: str) -> Function:
    """Glow's. The context is at the start of the activations, with slots that borrow the rest."""
    fn, (program,) = Function(bundle.module, returns=True, portable=True), bundle.programs
    weights, mutable, activations = (fn.pointer_parameter(UINT8) for _ in range(3))
    reason = fn.call(check, INT64, weights)
    _refuse_if(reason.ne(0), reason, _Code.CANNOT_START)
    for region in (mutable.address(), activations.address()):
        problem = f"the mutable weights and activations must be aligned to {ALIGNMENT} bytes"
        _refuse_if(region.eq(0) | checks.misaligned(region), problem, _Code.CANNOT_START)

    input_count, output_count = len(bundle.interface.inputs), len(bundle.interface.outputs)
    inputs, outputs = (fn.stack(n * len(Tensor), INT64) for n in (input_count, output_count))
    for i, port in enumerate(bundle.interface.inputs):
        data = mutable + regions.mutable[i]
        inputs[i * len(Tensor) + Tensor.DATA] = data.address()
        if port.name in bundle.fixed:
            with fn.when(checks.differs(data, bundle.fixed[port.name].tobytes()), rare=True):
                fn.ret(_Code.BAD_INPUT)

    context = activations.of(INT64)
    with fn.loop(program.manifest.context_words) as word:
        context[word] = 0
    _start_context(context, program, weights.address(), 1)
    context[Header.BORROWED] = 1
    blocks = [
        *((mutable, *ends) for ends in pairwise(regions.mutable[input_count:])),
        *((activations, *ends) for ends in pairwise(regions.activations[1:])),
    ]
    for number, (base, start, end) in enumerate(blocks):
        slot = _slot(context, number)
        slot[Block.DATA], slot[Block.CAPACITY] = (base + start).address(), end - start
    offers = fn.stack(output_count * len(Block), INT64)
    _offer_nothing(offers, output_count)
    status = fn.call(program.entry, INT64, context, inputs, outputs, offers)
    fn.ret(status.eq(Status.OK).select(0, _code_of(program, status)))
    return fn
