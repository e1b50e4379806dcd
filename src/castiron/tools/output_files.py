"""Files that a command writes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from castiron.base.errors import Error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            with path.open("wb") as file:
                yield file
            return
        path = Path(os.path.realpath(path))  # A link stays, and its target is replaced.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with (unfinished := Path(folder, "file")).open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                unfinished.chmod(path.stat().st_mode)
            unfinished.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
