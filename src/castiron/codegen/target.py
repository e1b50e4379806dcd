"""What the kernel generators need to know about a CPU, and how exact they must be."""

from dataclasses import dataclass
from functools import cached_property

from castiron.base.artifact import Precision
from castiron.base.cpu import Cpu
from castiron.base.dtypes import FLOAT32, DType


@dataclass(frozen=True)
class Target:
    cpu: Cpu
    precision: Precision = "full"

    @property
    def features(self) -> frozenset[str]:
        return self.cpu.enabled

    @property
    def is_x86(self) -> bool:
        return self.cpu.triple.startswith("x86_64")

    @property
    def is_linux(self) -> bool:
        return "linux" in self.cpu.triple

    @cached_property
    def vector_bytes(self) -> int:
        """The width that kernels are written for. Code is right with any: LLVM splits vectors."""
        return self.register_bytes

    @cached_property
    def register_bytes(self) -> int:
        return max(self.integer_register_bytes, 32 if "avx" in self.features else 16)

    @cached_property
    def integer_register_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def has_mask_registers(self) -> bool:
        return self.vector_bytes == 64

    @property
    def has_bit_masks(self) -> bool:
        """Whether masks are best worked out as integers, with a bit for each lane."""
        return {"avx512bw", "bmi2"} <= self.features

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def has_spare_adders(self) -> bool:
        """AMD's cores add beside their multipliers. Intel's share ports between the two."""
        return self.cpu.name.startswith("znver")

    @property
    def has_rounding(self) -> bool:
        return not self.is_x86 or "sse4.1" in self.features

    @property
    def widens_float16(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    @property
    def private_cache_bytes(self) -> int:
        """The level 2 cache that CPUs of this vector width have at least, with few exceptions."""
        return 2**20 if self.vector_bytes == 64 else 2**19

    def lanes(self, dtype: DType = FLOAT32) -> int:
        return self.vector_bytes // dtype.itemsize
