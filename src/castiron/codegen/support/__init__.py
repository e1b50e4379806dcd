"""The support object: what all models in a process share. It is loaded once and never unloaded."""

import functools

from castiron.codegen.module import Module
from castiron.codegen.support.clock import define_poll
from castiron.codegen.support.memory import define_allocator
from castiron.codegen.support.pool import define_pool
from castiron.codegen.support.python import define_python_calls
from castiron.codegen.target import Target


def define_support(module: Module) -> None:
    """All that a model calls."""
    for define in (define_pool, define_allocator, define_poll):
        define(module)


@functools.cache
def support_code(target: Target) -> bytes:
    module = Module(target)
    define_support(module)
    define_python_calls(module)
    return module.object_code()
