"""The thread pool.

    void castiron_parallel(kernel, arguments, tasks, threads, scratch, scratch_bytes_per_thread)
    void kernel(arguments, first_task, end_task, scratch, resumed)

Each thread is dealt a contiguous share of the tasks, so that from layer to layer it tends to read
what it wrote itself. It takes pieces from the front of its share, then steals from the back of the
others. The caller works too, and waits for tasks rather than for workers, so a worker that is slow
to wake costs nothing. `resumed` is nonzero if this thread's scratch is as it left it in this job.
"""

from enum import IntEnum

from castiron.base.abi import Support
from castiron.base.dtypes import INT32, INT64, UINT8
from castiron.base.limits import MAX_THREADS
from castiron.codegen.function import Function
from castiron.codegen.module import Module
from castiron.codegen.values import Pointer, Val

_LINE = 16  # Words that keep two counters out of one pair of cache lines.
_PIECES_PER_THREAD = 64
# An idle worker spins for about 50 us, then yields for about a millisecond, then sleeps. Pure
# spinning stalls for milliseconds when another process wants the core.
_SPINS, _YIELDS = 2_000, 2_000
_FIELD_BITS = 20
_STATE = "pool.state"


class _Pool(IntEnum):
    """Word offsets in the pool's state."""

    EPOCH = 0
    KERNEL = 1
    ARGUMENTS = 2
    TASKS = 3
    GRAIN = 4
    SCRATCH = 5
    SCRATCH_STRIDE = 6
    STOPPING = 7
    FINISHED = _LINE
    BUSY = 2 * _LINE
    WORKERS = 2 * _LINE + 1
    SLEEPERS = 3 * _LINE
    MUTEX = 4 * _LINE
    WAKE = 5 * _LINE
    SHARES = 6 * _LINE  # A word for each thread: (threads, end, front), changed atomically.
    HANDLES = SHARES + MAX_THREADS * _LINE  # Each worker's `pthread_t`, or 0 if it was refused.


_WORDS = _Pool.HANDLES + MAX_THREADS


def define_pool(module: Module) -> None:
    module.zeroed_global(_STATE, _WORDS)
    work = _define_work(module)
    _define_parallel(module, work, _define_worker(module, work))
    fn = Function(module)  # A forked child has the state but not the threads.
    with fn.loop(_WORDS) as word:
        fn.symbol(_STATE)[word] = 0
    module.export(fn, Support.RESET_POOL)


def _share(fn: Function, thread: Val) -> Pointer:
    return fn.symbol(_STATE) + _Pool.SHARES + thread * _LINE


def _fields(share: Val) -> list[Val]:
    return [(share >> (i * _FIELD_BITS)) & (2**_FIELD_BITS - 1) for i in range(3)]


def _define_work(module: Module) -> str:
    """Run pieces of the current job until none is left."""
    fn = Function(module)
    me, pool = fn.integer_parameter(), fn.symbol(_STATE)
    finished = fn.variable(0)
    threads = _fields(_share(fn, me).atomic_load())[2]
    with fn.loop(threads) as distance, fn.repeat() as leave_if:
        share = _share(fn, (me + distance) % threads.max(1))
        state = share.atomic_load()
        front, end, members = _fields(state)
        # A worker that wakes late may find a newer job, for fewer threads.
        leave_if((front >= end) | (me >= members))
        count, own = (end - front + 2) / 3, distance.eq(0)
        claimed = share.compare_and_swap(
            state, own.select(state + count, state - (count << _FIELD_BITS))
        )
        with fn.when(claimed):  # Until we report these pieces, the job stays as it is.
            first, grain = own.select(front, end - count), pool[_Pool.GRAIN]
            fn.call_void(
                pool[_Pool.KERNEL].as_pointer(UINT8),
                pool[_Pool.ARGUMENTS].as_pointer(INT64),
                first * grain,
                ((first + count) * grain).min(pool[_Pool.TASKS]),
                (pool[_Pool.SCRATCH] + me * pool[_Pool.SCRATCH_STRIDE]).as_pointer(UINT8),
                finished.get(),
            )
            finished.add(count)
    with fn.when(finished.get() > 0):
        (pool + _Pool.FINISHED).atomic_add(finished.get())
    return module.define(fn, "work")


def _wait_a_little(fn: Function, attempts: Val) -> None:
    fn.branch(attempts < _SPINS, fn.spin_hint, lambda: fn.call("sched_yield", INT32))


def _define_worker(module: Module, work: str) -> str:
    fn = Function(module, returns=True)
    me, pool = fn.integer_parameter(), fn.symbol(_STATE)
    epoch, mutex = pool + _Pool.EPOCH, pool + _Pool.MUTEX
    with fn.repeat():
        seen = epoch.atomic_load()
        with fn.when((pool + _Pool.STOPPING).atomic_load().ne(0), rare=True):
            fn.ret()
        fn.call_void(work, me)
        attempts = fn.variable(0)
        with fn.repeat() as leave_if:
            leave_if(epoch.atomic_load().ne(seen))
            _wait_a_little(fn, attempts.get())
            attempts.add(1)
            with fn.when(attempts.get() > _SPINS + _YIELDS):
                fn.call("pthread_mutex_lock", INT32, mutex)
                (pool + _Pool.SLEEPERS).atomic_add(1)
                with fn.when(epoch.atomic_load().eq(seen)):
                    fn.call("pthread_cond_wait", INT32, pool + _Pool.WAKE, mutex)
                (pool + _Pool.SLEEPERS).atomic_add(-1)
                fn.call("pthread_mutex_unlock", INT32, mutex)
    return module.define(fn, "worker")


def _start_workers(fn: Function, worker: str, wanted: Val) -> None:
    """If the system refuses a thread, the others steal its share."""
    pool, null = fn.symbol(_STATE), fn.constant(0).as_pointer(UINT8)
    running = pool[_Pool.WORKERS]
    with fn.when(running < wanted, rare=True):
        with fn.when(running.eq(0)):
            fn.call("pthread_mutex_init", INT32, pool + _Pool.MUTEX, null)
            fn.call("pthread_cond_init", INT32, pool + _Pool.WAKE, null)
        with fn.loop(wanted + 1, running + 1) as number:
            handle = pool + _Pool.HANDLES + number
            error = fn.call("pthread_create", INT32, handle, null, fn.symbol(worker), number)
            handle[0] = error.eq(0).select(handle[0], 0)
        pool[_Pool.WORKERS] = wanted


def _wake_workers(fn: Function) -> None:
    pool = fn.symbol(_STATE)
    (pool + _Pool.EPOCH).atomic_add(1)
    with fn.when((pool + _Pool.SLEEPERS).atomic_load() > 0, rare=True):
        fn.call("pthread_mutex_lock", INT32, pool + _Pool.MUTEX)
        fn.call("pthread_cond_broadcast", INT32, pool + _Pool.WAKE)
        fn.call("pthread_mutex_unlock", INT32, pool + _Pool.MUTEX)


def stop_workers(fn: Function) -> None:
    """End the threads, unless a job is running. A later job starts new ones."""
    pool = fn.symbol(_STATE)
    with fn.when((pool + _Pool.BUSY).compare_and_swap(0, 1)):
        (pool + _Pool.STOPPING).release(1)
        _wake_workers(fn)
        with fn.loop(pool[_Pool.WORKERS] + 1, 1) as number:
            handle = (pool + _Pool.HANDLES)[number]
            with fn.when(handle.ne(0)):
                fn.call("pthread_join", INT32, handle, 0)
        pool[_Pool.WORKERS] = pool[_Pool.STOPPING] = 0
        (pool + _Pool.BUSY).release(0)


def _define_parallel(module: Module, work: str, worker: str) -> None:
    fn = Function(module)
    kernel, arguments = fn.pointer_parameter(UINT8), fn.pointer_parameter(INT64)
    tasks, threads = fn.integer_parameter(), fn.integer_parameter()
    scratch, scratch_stride = fn.pointer_parameter(UINT8), fn.integer_parameter()
    pool, threads = fn.symbol(_STATE), threads.min(tasks)

    # The pool serves one caller at a time. Others have their own cores to run on.
    busy = pool + _Pool.BUSY
    shared = fn.choose(threads > 1, lambda: busy.compare_and_swap(0, 1), lambda: fn.holds(0))
    with fn.when(~shared):
        fn.call_void(kernel, arguments, 0, tasks, scratch, 0)
        fn.ret()
    _start_workers(fn, worker, threads - 1)

    most = threads.max(1) * _PIECES_PER_THREAD
    grain = ((tasks + most - 1) / most).max(1)
    pieces = (tasks + grain - 1) / grain
    pool[_Pool.KERNEL], pool[_Pool.ARGUMENTS] = kernel.address(), arguments.address()
    pool[_Pool.TASKS], pool[_Pool.GRAIN], pool[_Pool.FINISHED] = tasks, grain, 0
    pool[_Pool.SCRATCH], pool[_Pool.SCRATCH_STRIDE] = scratch.address(), scratch_stride
    with fn.loop(threads) as thread:
        front, end = ((pieces * i + threads - 1) / threads.max(1) for i in (thread, thread + 1))
        _share(fn, thread).release(front | (end << _FIELD_BITS) | (threads << 2 * _FIELD_BITS))
    _wake_workers(fn)

    fn.call_void(work, 0)
    attempts = fn.variable(0)
    with fn.repeat() as leave_if:
        leave_if((pool + _Pool.FINISHED).atomic_load().eq(pieces))
        _wait_a_little(fn, attempts.get())
        attempts.add(1)
    busy.release(0)
    module.export(fn, Support.PARALLEL)
