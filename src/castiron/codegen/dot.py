"""Multiply-and-add on small integers that are packed into 32-bit lanes. All of it is exact."""

from enum import Enum

import numpy as np

from castiron.base.dtypes import INT8, INT32, UINT8
from castiron.codegen.target import Target
from castiron.codegen.values import Val

INT16 = np.dtype(np.int16)


class Dot(Enum):
    BYTES = "vpdpbusd"
    """Four unsigned bytes with four signed ones."""
    SMALL_BYTES = "pmaddubsw"
    """The same, where no pair of products can pass 16 bits."""
    WORDS = "pmaddwd"
    """Two signed 16-bit numbers with two."""

    @property
    def group(self) -> int:
        return 2 if self is Dot.WORDS else 4

    def is_available(self, target: Target) -> bool:
        return _has_vnni(target) if self is Dot.BYTES else "avx2" in target.features

    def accumulate(self, total: Val, a: Val, b: Val) -> Val:
        fn, lanes = total.fn, total.lanes
        family, size = ("avx512", ".512") if lanes == 16 else ("avx2", "")
        if self is Dot.BYTES:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
            return fn.call_pure(name, INT32, lanes, total, a.bitcast(UINT8), b.bitcast(INT8))
        if self is Dot.SMALL_BYTES:
            name = f"llvm.x86.avx512.pmaddubs.w{size}" if size else "llvm.x86.avx2.pmadd.ub.sw"
            a = fn.call_pure(name, INT16, 2 * lanes, a.bitcast(UINT8), b.bitcast(INT8))
            b = fn.constant(1, INT16, 2 * lanes)
        elif _has_vnni(fn.target):
            name = f"llvm.x86.avx512.vpdpwssd.{32 * lanes}"
            return fn.call_pure(name, INT32, lanes, total, a.bitcast(INT16), b.bitcast(INT16))
        name = f"llvm.x86.{family}.{'pmaddw.d' if size else 'pmadd.wd'}{size}"
        return total + fn.call_pure(name, INT32, lanes, a.bitcast(INT16), b.bitcast(INT16))


def _has_vnni(target: Target) -> bool:
    return ("avx512vnni" if target.vector_bytes == 64 else "avxvnni") in target.features
