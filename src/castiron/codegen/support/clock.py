"""`status castiron_poll(context)`, which loops call so that timeouts and Ctrl-C can stop them."""

from castiron.base.abi import Header, Status, Support
from castiron.base.dtypes import INT32, INT64, UINT8
from castiron.codegen.function import Function
from castiron.codegen.module import Module
from castiron.codegen.values import Val

_NANOSECONDS_BETWEEN_HOOKS = 50_000_000


def read_clock(fn: Function, *, coarse: bool = False) -> Val:
    """Monotonic nanoseconds. Linux has a coarse clock, which is several times quicker to read."""
    clock, time = 1 if fn.target.is_linux and not coarse else 6, fn.stack(2, INT64)
    fn.call("clock_gettime", INT32, fn.constant(clock, INT32), time)
    return time[0] * 10**9 + time[1]


def define_poll(module: Module) -> None:
    fn = Function(module, returns=True)
    context, now = fn.pointer_parameter(INT64), read_clock(fn, coarse=True)
    with fn.when(context[Header.STARTED].eq(0)):
        context[Header.STARTED] = context[Header.POLLED] = now
    timeout, hook = context[Header.TIMEOUT], context[Header.INTERRUPT_HOOK]
    with fn.when(timeout.ne(0) & (now - context[Header.STARTED] > timeout)):
        fn.ret(Status.TIMED_OUT)
    with fn.when(hook.ne(0) & (now - context[Header.POLLED] > _NANOSECONDS_BETWEEN_HOOKS)):
        context[Header.POLLED] = now
        with fn.when(fn.call(hook.as_pointer(UINT8), INT64).ne(0)):
            fn.ret(Status.RAISED)
    module.export(fn, Support.POLL)
