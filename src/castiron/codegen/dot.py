"""Multiply-and-add on small integers that are packed into 32-bit lanes. All of it is exact."""

from enum import Enum

import numpy as np

from castiron.base.dtypes import INT8, INT32, UINT8
from castiron.codegen.target import Target
from castiron.codegen.values import Val

INT16 = np.dtype(np.int16)

# By the number of 32-bit lanes.
_MULTIPLY_BYTES = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_MULTIPLY_WORDS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


class Dot(Enum):
    BYTES = "vpdpbusd or usdot"
    """Four unsigned bytes with four signed ones."""
    SIGNED_BYTES = "sdot"
    """Four signed bytes with four."""
    SMALL_BYTES = "pmaddubsw"
    """As `BYTES`, where no pair of products can pass 16 bits."""
    WORDS = "pmaddwd"
    """Two signed 16-bit numbers with two."""

    @property
    def group(self) -> int:
        return 2 if self is Dot.WORDS else 4

    def is_available(self, target: Target) -> bool:
        match self:
            case Dot.BYTES:
                return _has_vnni(target) or "i8mm" in target.features
            case Dot.SIGNED_BYTES:
                return "dotprod" in target.features
            case Dot.SMALL_BYTES:
                return "ssse3" in target.features
        return target.is_x86

    def spare_registers(self, target: Target) -> int:
        """Without an instruction that also adds, products need registers of their own."""
        return 1 + (self is Dot.SMALL_BYTES) if target.is_x86 and not _has_vnni(target) else 0

    def accumulate(self, total: Val, a: Val, b: Val) -> Val:
        lanes = total.fn.target.integer_register_bytes // INT32.itemsize
        return total.by_pieces(lanes, self._in_one_register, a, b)

    def _in_one_register(self, total: Val, a: Val, b: Val) -> Val:
        fn, lanes = total.fn, total.lanes
        a = a.bitcast(INT16 if self is Dot.WORDS else INT8 if self is Dot.SIGNED_BYTES else UINT8)
        b = b.bitcast(INT16 if self is Dot.WORDS else INT8)
        if not fn.target.is_x86:
            name = f"llvm.aarch64.neon.{'usdot' if self is Dot.BYTES else 'sdot'}.v4i32.v16i8"
            return fn.call_pure(name, INT32, lanes, total, a, b)
        if self is Dot.SMALL_BYTES:
            a = fn.call_pure(f"llvm.x86.{_MULTIPLY_BYTES[lanes]}", INT16, 2 * lanes, a, b)
            b = fn.constant(1, INT16, 2 * lanes)
        elif _has_vnni(fn.target):
            name = f"llvm.x86.avx512.{'vpdpbusd' if self is Dot.BYTES else 'vpdpwssd'}.{32 * lanes}"
            return fn.call_pure(name, INT32, lanes, total, a, b)
        return total + fn.call_pure(f"llvm.x86.{_MULTIPLY_WORDS[lanes]}", INT32, lanes, a, b)


def _has_vnni(target: Target) -> bool:
    return ("avx512vnni" if target.integer_register_bytes == 64 else "avxvnni") in target.features
