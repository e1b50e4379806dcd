"""The system's C compiler, which only the making of a shared library needs."""

import os
import shlex
import subprocess
from collections.abc import Sequence

from castiron.base.errors import Error


def link_shared_library(arguments: Sequence[object], usual: str = "cc") -> None:
    """With `$CC`, or else the usual compiler."""
    try:
        compiler = shlex.split(os.environ.get("CC", "")) or [usual]
    except ValueError as error:
        raise Error(f"cannot make sense of $CC: {error}") from None
    command = [*compiler, "-shared", *map(str, arguments)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Error(
            f"a shared library needs a C compiler, but cannot run {compiler[0]}: "
            f"{error.strerror}; $CC names another"
        ) from None
    if done.returncode:
        raise Error(f"{compiler[0]} failed and could not link the library: {done.stderr.strip()}")
