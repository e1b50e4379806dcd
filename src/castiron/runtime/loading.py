"""Links object code into this process."""

import ctypes
import os
import threading
from collections.abc import Iterable, Mapping

from llvmlite import binding as llvm

from castiron.base import abi
from castiron.base.abi import Support
from castiron.base.cpu import host_cpu

LLVM_LOCK = threading.RLock()
"""Held while compiling or linking, and across a fork, so that no child inherits half of either."""


class Library:
    """Its code is unloaded when it is dropped."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        host_cpu()  # Initialises LLVM's target.
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        names = list(map(str, exports))
        for name in names:
            builder.export_symbol(name)
        with LLVM_LOCK:
            self._jit = llvm.create_lljit_compiler()  # One shared by all models would leak.
            self._tracker = builder.link(self._jit, "castiron")
        self.addresses: dict[str, int] = {name: self._tracker[name] for name in names}


_support: list[Library] = []


def load_support(code: bytes) -> Library:
    with LLVM_LOCK:
        if not _support:
            _support.append(library := Library(code, Support, {}))
            # The pool's threads run its code until the process ends, so it must never be dropped.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return _support[0]


def load_model(code: bytes, support: Library) -> Library:
    return Library(code, [abi.ENTRY], support.addresses)


def _after_fork_in_child() -> None:
    LLVM_LOCK.release()
    for library in _support:
        ctypes.CFUNCTYPE(None)(library.addresses[Support.RESET_POOL])()


os.register_at_fork(
    before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=_after_fork_in_child
)
