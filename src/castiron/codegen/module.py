"""Collects functions, and has LLVM turn them into one object file."""

import functools
from collections.abc import Callable, Hashable, Sequence

from llvmlite import binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from castiron.codegen.function import Function
from castiron.codegen.target import Target
from castiron.codegen.values import bytes_text

_ATTRIBUTES = 'nounwind noinline "prefer-vector-width"="512"'


@functools.cache
def _initialise_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


class _PassManager(llvm.ModulePassManager):  # type: ignore[misc]
    """llvmlite's own is never freed, since its first base class hides the method that would."""

    _dispose = NewPassManager._dispose


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._globals: list[str] = []
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._exported: set[str] = set()
        self._names_by_text: dict[str, str] = {}
        self._shared: dict[Hashable, str] = {}

    def declare(self, name: str, result: str, parameters: Sequence[str]) -> None:
        self._declarations.setdefault(name, f"declare {result} @{name}({', '.join(parameters)})")

    def declare_variable(self, name: str) -> None:
        self._declarations[name] = f"@{name} = external global i64"

    def zeroed_global(self, name: str, words: int) -> None:
        self._globals.append(
            f"@{name} = internal global [{words} x i64] zeroinitializer, align 128"
        )

    def constant(self, content: bytes) -> str:
        def define() -> str:
            name = f"data.{len(self._globals)}"
            self._globals.append(f"@{name} = private constant {bytes_text(content)}, align 8")
            return name

        return self.shared(content, define)

    def define(self, fn: Function, hint: str) -> str:
        """Add a private function and return its name. Equal layers share one."""
        text = fn.text()
        if text not in self._names_by_text:
            name = self._names_by_text[text] = f"{hint}_{len(self._definitions)}"
            self._add(name, fn, text)
        return self._names_by_text[text]

    def export(self, fn: Function, name: str) -> None:
        self._add(name, fn, fn.text())
        self._exported.add(name)

    def hide_exports(self) -> None:
        """Make all that was exported so far private to the object."""
        self._exported.clear()

    def has(self, name: str) -> bool:
        return name in self._definitions or name in self._declarations

    def shared(self, key: Hashable, define: Callable[[], str]) -> str:
        """The name of a function that `define` adds the first time that `key` is asked for."""
        if key not in self._shared:
            self._shared[key] = define()
        return self._shared[key]

    def _add(self, name: str, fn: Function, text: str) -> None:
        self._definitions[name] = f"{'i64' if fn.returns else 'void'} @{name}{text}"

    def text(self) -> str:
        declarations = (
            v for name, v in self._declarations.items() if name not in self._definitions
        )
        definitions = (
            f"define {'' if name in self._exported else 'internal'} {text}"
            for name, text in self._definitions.items()
        )
        cpu = self.target.cpu
        tuned = f'"tune-cpu"="{cpu.name}" "target-features"="{cpu.features}"'
        lines = (
            f'target triple = "{cpu.triple}"',
            *(*self._globals, *declarations, *definitions),
            f"attributes #0 = {{ {_ATTRIBUTES} {tuned} }}",
            f"attributes #1 = {{ {_ATTRIBUTES} }}",
        )
        return "\n".join(lines)

    def object_code(self) -> bytes:
        machine = self._machine()
        return bytes(machine.emit_object(self._optimised(machine)))

    def assembly(self) -> str:
        machine = self._machine()
        machine.set_asm_verbosity(True)  # Comments mark the loops and the spills.
        return str(machine.emit_assembly(self._optimised(machine)))

    def _machine(self) -> llvm.TargetMachine:
        """The architecture's baseline, to which each function's attributes add."""
        _initialise_llvm()
        return llvm.Target.from_triple(self.target.cpu.triple).create_target_machine(
            "x86-64" if self.target.is_x86 else "generic", opt=2, reloc="pic", codemodel="small"
        )

    def _optimised(self, machine: llvm.TargetMachine) -> llvm.ModuleRef:
        module = llvm.parse_assembly(self.text(), llvm.create_context())
        module.data_layout = str(machine.target_data)
        module.verify()
        # The generators write explicit vectors, so more passes cost time and gain nothing.
        passes = _PassManager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return module
