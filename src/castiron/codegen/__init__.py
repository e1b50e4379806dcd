"""A typed language for writing machine code. Nothing outside this package writes LLVM text."""

from castiron.codegen.function import Function, Variable
from castiron.codegen.module import Module
from castiron.codegen.target import Target
from castiron.codegen.values import Pointer, Val

__all__ = ["Function", "Module", "Pointer", "Target", "Val", "Variable"]
