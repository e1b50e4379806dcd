"""Writes the code that runs a program's steps: its loops, checks, allocations and kernel calls.

All state lives in the context, so any run of steps can be a function of its own. That matters
because LLVM's time grows faster than the length of a function.
"""

from collections.abc import Hashable, Sequence
from functools import partial

from castiron.base import abi
from castiron.base.abi import Block, Counter, Header, Status, Support, Tensor
from castiron.base.artifact import Blame, Failure, HostCall, Probe
from castiron.base.dtypes import INT64, UINT8
from castiron.codegen import Function, Module, Pointer, Val
from castiron.codegen.support.clock import read_clock
from castiron.ir import Dim, Symbol, dims
from castiron.ir import primitives as p
from castiron.kernels.kernel import Address, Argument, Launch
from castiron.schedule import program as steps
from castiron.schedule.memory import MemoryPlan
from castiron.schedule.program import Buffer, Program, Step

_STEPS_PER_FUNCTION = 60
_CYCLES_WORTH_SHARING = 8000  # Handing work to a spinning thread and back costs about 2,000.


class Driver:
    def __init__(self, module: Module, memory: MemoryPlan, *, profile: bool) -> None:
        self.module, self.memory, self.profile = module, memory, profile
        self.is_random = False
        self.probes: list[Probe] = []
        self.failures: list[Failure] = []
        self.host_calls: list[HostCall] = []
        self.context_words = Header.SLOTS + memory.slot_count * len(Block)
        self._words: dict[Hashable, int] = {}

    def word(self, key: Hashable, count: int = 1) -> int:
        """Where in the context a symbol, or some other piece of state, is kept."""
        if key not in self._words:
            self._words[key] = self.context_words
            self.context_words += count
        return self._words[key]

    def define_entry(self, program: Program, name: str) -> None:
        fn = _DriverFunction(self)
        inputs, outputs, offers = (fn.pointer_parameter(INT64) for _ in range(3))
        fn.context[Header.STARTED], fn.context[self.word("offers")] = 0, offers.address()
        for position, type in enumerate(program.inputs):
            tensor = inputs + position * len(Tensor)
            fn.context[self.word(("input", position))] = tensor[Tensor.DATA]
            for axis, size in enumerate(type.shape):
                if isinstance(size, Symbol):
                    fn.context[self.word(size)] = tensor[Tensor.SHAPE].as_pointer(INT64)[axis]
        if self.memory.arena_bytes:
            fn.attempt(Support.RESERVE, fn.slot(self.memory.arena_slot), self.memory.arena_bytes)
        fn.run(program.steps)
        for position, (buffer, shape) in enumerate(program.outputs):
            tensor = outputs + position * len(Tensor)
            sizes = fn.context + self.word(("shape", position), len(shape))
            tensor[Tensor.DATA], tensor[Tensor.SHAPE] = fn.base(buffer), sizes.address()
            for axis, size in enumerate(shape):
                sizes[axis] = size
        self.module.export(fn, name)

    def define_steps(self, some: Sequence[Step]) -> str:
        fn = _DriverFunction(self)
        fn.run(some)
        return self.module.define(fn, "steps")

    def define_launch(self) -> str:
        """Gives a kernel its scratch memory, and as many threads as its work is worth."""
        fn = _DriverFunction(self)
        kernel, arguments = fn.pointer_parameter(UINT8), fn.pointer_parameter(INT64)
        tasks, cycles, scratch_bytes = (fn.integer_parameter() for _ in range(3))
        threads = (cycles / (_CYCLES_WORTH_SHARING // 2)).min(fn.context[Header.THREADS]).max(1)
        with fn.when(fn.context[Header.TIMEOUT].ne(0), rare=True):
            fn.attempt(Support.POLL)
        slot = fn.slot(self.memory.scratch_slot)
        fn.attempt(Support.RESERVE, slot, scratch_bytes.min(2**48) * threads)
        scratch = slot[Block.DATA].as_pointer(UINT8)
        fn.call_void(Support.PARALLEL, kernel, arguments, tasks, threads, scratch, scratch_bytes)
        return self.module.define(fn, "launch")


class _DriverFunction(Function):
    """`status function(context, ...)`."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver.module, returns=True)
        self._driver, self._memory = driver, driver.memory
        self.context = self.pointer_parameter(INT64)
        self.indices.saturating = True
        self.indices.fetch = self._fetch

    def _fetch(self, atom: dims.Atom) -> Val | None:
        return self.context[self._driver.word(atom)] if isinstance(atom, Symbol) else None

    def slot(self, number: int) -> Pointer:
        return self.context + (Header.SLOTS + number * len(Block))

    def attempt(self, function: str, *arguments: object) -> None:
        self._stop_unless_ok(self.call(function, INT64, self.context, *arguments))

    def _stop_unless_ok(self, status: Val) -> None:
        with self.when(status.ne(Status.OK), rare=True):
            self.ret(status)

    def base(self, buffer: Buffer) -> Val:
        memory = self._memory
        if buffer in memory.weight_offsets:
            return self.context[Header.WEIGHTS] + memory.weight_offsets[buffer]
        if buffer in memory.arena_offsets:
            return self.slot(memory.arena_slot)[Block.DATA] + memory.arena_offsets[buffer]
        if buffer.input is not None:
            return self.context[self._driver.word(("input", buffer.input))]
        if buffer.output is not None:
            return self.context[self._driver.word(buffer)]
        return self.slot(memory.slots[buffer])[Block.DATA]

    def _address(self, address: Address) -> Val:
        assert isinstance(address.buffer, Buffer)
        return self.base(address.buffer) + address.offset * address.dtype.itemsize

    def run(self, some: Sequence[Step]) -> None:
        if len(some) > _STEPS_PER_FUNCTION:
            for start in range(0, len(some), _STEPS_PER_FUNCTION):
                self.attempt(self._driver.define_steps(some[start : start + _STEPS_PER_FUNCTION]))
            self.indices.forget_all()
        else:
            for step in some:
                self._step(step)

    def _step(self, step: Step) -> None:
        match step:
            case steps.Allocate():
                self._allocate(step)
            case steps.Call() if self._driver.profile:
                self._time(step)
            case steps.Call(launch):
                self._launch(launch)
            case steps.CallHost():
                self._call_host(step)
            case steps.Read(symbols, start):
                elements = self._address(start).as_pointer(INT64)
                self._assign({symbol: elements[i] for i, symbol in enumerate(symbols)})
            case steps.Assign(values):
                self._assign({symbol: self.number(dim) for symbol, dim in values.items()})
            case steps.Swap():
                first, second = (
                    self.slot(self._memory.slots[b]) for b in (step.first, step.second)
                )
                for word in Block:
                    first[word], second[word] = second[word], first[word]
            case steps.Verify(check, source):
                self._verify(check, source)
            case p.Draw(key, seed):
                self._driver.is_random = True
                self.context[Header.DRAWS] += 1
                origin = self.context[Header.ENTROPY] if seed is None else self.constant(seed)
                # SplitMix64's increment keeps the keys far apart.
                self._assign({key: self.context[Header.DRAWS] * 0x9E3779B97F4A7C15 + origin})
            case steps.Branch(condition, arms):
                self.branch(self.holds(condition), *(partial(self.run, arm) for arm in arms))
            case steps.Repeat(condition, body):
                self.indices.forget_all()
                with self.repeat() as leave_if:
                    leave_if(~self.holds(condition))
                    self.attempt(Support.POLL)
                    self.run(body)

    def _assign(self, values: dict[Symbol, Val]) -> None:
        for symbol, value in values.items():
            self.context[self._driver.word(symbol)] = value
        self.indices.forget(values)

    def _allocate(self, step: steps.Allocate) -> None:
        buffer = step.buffer
        if buffer not in self._memory.slots:
            return
        slot = self.slot(self._memory.slots[buffer])
        function = Support.GROW if step.keep_contents else Support.RESERVE

        def reserve() -> Val:
            status = self.call(function, INT64, self.context, slot, step.count * step.itemsize)
            with self.when(status.ne(Status.OK), rare=True):  # It has reported the size.
                self._fail(Failure(Blame.RUN, step.source, abi.OUT_OF_MEMORY_MESSAGE))
            return slot[Block.DATA]

        if buffer.output is None:
            reserve()
            return
        offer = self.context[self._driver.word("offers")].as_pointer(INT64) + buffer.output * len(
            Block
        )
        # A small result must not keep a large block alive.
        size, capacity = self.number(step.count * step.itemsize), offer[Block.CAPACITY]
        fits = (size <= capacity) & (capacity >> 2 <= size + abi.ALIGNMENT)
        self.context[self._driver.word(buffer)] = self.choose(
            fits, lambda: offer[Block.DATA], reserve
        )

    def _pass(self, arguments: Sequence[Argument]) -> Pointer:
        words = self.context + self._driver.word(("arguments", len(arguments)), len(arguments))
        for position, argument in enumerate(arguments):
            words[position] = self._address(argument) if isinstance(argument, Address) else argument
        return words

    def _call_host(self, step: steps.CallHost) -> None:
        number, words = -1, self._pass(step.arguments)
        if step.call:
            number = len(self._driver.host_calls)
            self._driver.host_calls.append(step.call)
        hook = self.context[Header.HOST_HOOK].as_pointer(UINT8)
        self._stop_unless_ok(self.call(hook, INT64, number, words))
        self._assign({symbol: words[i] for i, symbol in enumerate(step.symbols)})

    def _launch(self, launch: Launch) -> None:
        arguments = self._pass(launch.arguments)
        if launch.scratch_bytes == 0 and dims.upper_bound(launch.cycles) < _CYCLES_WORTH_SHARING:
            self.call_void(launch.function, arguments, 0, launch.tasks, arguments, 0)
        else:
            key = "launch", self._memory.scratch_slot
            function = self.module.shared(key, self._driver.define_launch)
            sizes: list[Dim] = [launch.tasks, launch.cycles, launch.scratch_bytes]
            self.attempt(function, self.symbol(launch.function), arguments, *sizes)

    def _time(self, call: steps.Call) -> None:
        word = self._driver.word(id(call), len(Counter))
        kernel = call.launch.function.rpartition("_")[0]
        self._driver.probes.append(Probe(kernel, call.sources, str(call.result), word))
        counters = self.context + word
        counters[Counter.STARTED] = read_clock(self)
        self._launch(call.launch)
        counters[Counter.NANOSECONDS] += read_clock(self) - counters[Counter.STARTED]
        counters[Counter.CALLS] += 1
        counters[Counter.FLOPS] += call.flops
        counters[Counter.BYTES] += call.bytes

    def _verify(self, check: p.Check, source: str) -> None:
        with self.when(~self.holds(check.condition), rare=True):
            for position, value in enumerate(check.values):
                self.context[Header.REPORTED + position] = value
            self._fail(Failure(check.blame, source, check.problem))

    def _fail(self, failure: Failure) -> None:
        self.ret(abi.FIRST_CHECK + len(self._driver.failures))
        self._driver.failures.append(failure)
