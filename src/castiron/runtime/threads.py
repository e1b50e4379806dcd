"""How many threads a model gets."""

import contextlib
import math
import operator
import os
from pathlib import Path
from typing import Any

from castiron.base.errors import InputError
from castiron.base.limits import MAX_THREADS

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # Versions 2, 1.


def check_threads(threads: Any, what: str = "threads") -> int:
    with contextlib.suppress(TypeError):
        if 1 <= operator.index(threads) <= MAX_THREADS:
            return operator.index(threads)
    raise InputError(f"{what} must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")


def default_threads() -> int:
    if text := os.environ.get("CASTIRON_THREADS", "").strip():
        return check_threads(int(text) if text.isdecimal() else text, "CASTIRON_THREADS")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _container_quota(), MAX_THREADS)


def _container_quota() -> int:
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # No such file, or "max" for no quota.
            quota, period = (
                int(word) for name in names for word in (_CGROUP / name).read_text().split()
            )
            if quota > 0:
                return max(math.floor(quota / period), 1)
    return MAX_THREADS
