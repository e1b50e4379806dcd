"""Collects functions, and has LLVM turn them into one object file."""

from collections.abc import Callable, Hashable, Sequence

from llvmlite import binding as llvm

from castiron.codegen.function import Function
from castiron.codegen.target import Target

_ATTRIBUTES = 'nounwind noinline "prefer-vector-width"="512"'


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._globals: list[str] = []
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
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

    def define(self, fn: Function, hint: str) -> str:
        """Add a private function and return its name. Equal layers share one."""
        text = fn.text()
        if text not in self._names_by_text:
            name = self._names_by_text[text] = f"{hint}_{len(self._definitions)}"
            self._add(name, "internal", fn, text)
        return self._names_by_text[text]

    def export(self, fn: Function, name: str) -> None:
        self._add(name, "", fn, fn.text())

    def shared(self, key: Hashable, define: Callable[[], str]) -> str:
        """The name of a function that `define` adds the first time that `key` is asked for."""
        if key not in self._shared:
            self._shared[key] = define()
        return self._shared[key]

    def _add(self, name: str, linkage: str, fn: Function, text: str) -> None:
        self._definitions[name] = (
            f"define {linkage} {'i64' if fn.returns else 'void'} @{name}{text}"
        )

    def text(self) -> str:
        declarations = (
            v for name, v in self._declarations.items() if name not in self._definitions
        )
        parts = (*self._globals, *declarations, *self._definitions.values())
        triple = f'target triple = "{self.target.cpu.triple}"'
        return "\n".join((triple, *parts, f"attributes #0 = {{ {_ATTRIBUTES} }}"))

    def object_code(self) -> bytes:
        machine = self._machine()
        return bytes(machine.emit_object(self._optimised(machine)))

    def assembly(self) -> str:
        machine = self._machine()
        return str(machine.emit_assembly(self._optimised(machine)))

    def _machine(self) -> llvm.TargetMachine:
        cpu = self.target.cpu
        return llvm.Target.from_triple(cpu.triple).create_target_machine(
            cpu.name, cpu.features, opt=2, reloc="pic", codemodel="small"
        )

    def _optimised(self, machine: llvm.TargetMachine) -> llvm.ModuleRef:
        module = llvm.parse_assembly(self.text(), llvm.create_context())
        module.data_layout = str(machine.target_data)
        module.verify()
        # The generators write explicit vectors, so more passes cost time and gain nothing.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return module
