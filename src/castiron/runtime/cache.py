"""Compiled models on disk. Whatever goes wrong here costs a compile, and nothing else.

An entry is one file: a checksum of the rest, the length of a pickle, the pickle, and from the next
page on the weights, which are mapped so that processes share them.
"""

import contextlib
import functools
import logging
import mmap
import os
import pickle
import struct
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import platformdirs
import xxhash

from castiron.base.dtypes import UINT8, Array
from castiron.base.errors import Error

MAX_BYTES = 20 * 2**30
_ALWAYS_KEPT = 2  # The latest model's code, and its list of external data.
_ABANDONED_SECONDS = 24 * 3600
_HEAD = struct.Struct("<16sQ")
_CHECKSUM_BYTES = 16
_PAGE = 4096
_SUFFIX, _UNFINISHED = ".entry", ".unfinished"

logger = logging.getLogger("castiron")


class NoFolderError(Error):
    """There is nowhere to keep a cache."""


class MissError(Exception):
    """Says why an entry cannot be used."""


def directory() -> Path:
    try:
        return Path(os.environ.get("CASTIRON_CACHE_DIR") or platformdirs.user_cache_dir("castiron"))
    except RuntimeError:  # As for a container's user, who may be a bare number.
        raise NoFolderError("this user has no home for a cache; set CASTIRON_CACHE_DIR") from None


@functools.cache
def compiler_digest() -> str:
    """Stands for all the code that could change what is generated."""
    state = xxhash.xxh3_128(llvmlite.__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        state.update(path.read_bytes())
    return state.hexdigest()


def key_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii((compiler_digest(), parts)).encode())


def load(key: str) -> tuple[Any, Array]:
    """The entry and its weights."""
    try:
        path = directory() / (key + _SUFFIX)
        with path.open("rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        checksum, length = _HEAD.unpack_from(content)
    except NoFolderError:
        raise MissError(
            "this user has no home and no $CASTIRON_CACHE_DIR, so there is no entry"
        ) from None
    except FileNotFoundError:
        raise MissError(f"{directory()} has no entry") from None
    except (OSError, ValueError, struct.error) as error:
        raise MissError(f"{path} cannot be read ({error})") from None
    if checksum != _checksum(key, content[_CHECKSUM_BYTES:]):
        raise MissError(f"{path} is damaged")
    with contextlib.suppress(OSError):
        os.utime(path)  # The entries used longest ago are evicted first.
    weights = np.frombuffer(content, UINT8, offset=_weights_offset(length))
    return pickle.loads(content[_HEAD.size : _HEAD.size + length]), weights


def load_all(prefix: str) -> list[Any]:
    """The usable entries whose keys start with `prefix`."""
    entries = []
    with contextlib.suppress(NoFolderError, OSError):
        for path in directory().glob(f"{prefix}*{_SUFFIX}"):
            with contextlib.suppress(MissError):
                entries.append(load(path.stem)[0])
    return entries


def store(key: str, entry: object, weights: Array | None = None) -> bool:
    """Whether it could be done."""
    pickled = pickle.dumps(entry)
    front = (_HEAD.pack(b"", len(pickled)) + pickled).ljust(_weights_offset(len(pickled)), b"\0")
    parts = (front[_CHECKSUM_BYTES:], b"" if weights is None else weights.data)
    try:
        _write(directory() / (key + _SUFFIX), [_checksum(key, *parts), *parts])
    except NoFolderError as error:
        logger.warning("%s", error)
        return False
    except OSError as error:
        logger.warning("cannot write to the cache in %s: %s", directory(), error.strerror)
        return False
    with contextlib.suppress(OSError):  # Another process may be at it too.
        _evict()
    return True


def files() -> list[Path]:
    return [path for path in directory().glob("*") if path.suffix in (_SUFFIX, _UNFINISHED)]


def _write(path: Path, parts: Sequence[bytes | memoryview]) -> None:
    """Without waiting for the disk, since the checksum shows what a power cut has lost."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(_UNFINISHED, dir=path.parent)
    unfinished = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(parts)
        unfinished.chmod(0o644)  # The folder's mode decides who else may read it.
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _evict() -> None:
    statuses = {path: path.stat() for path in files()}
    newest_first = sorted(statuses, key=lambda path: -statuses[path].st_mtime)
    total, now = 0, time.time()
    for position, path in enumerate(newest_first):
        total += statuses[path].st_size
        # A process that is killed while it writes leaves its file behind.
        abandoned = (
            path.suffix == _UNFINISHED and now - statuses[path].st_mtime > _ABANDONED_SECONDS
        )
        if abandoned or (total > MAX_BYTES and position >= _ALWAYS_KEPT):
            path.unlink(missing_ok=True)


def _weights_offset(pickle_length: int) -> int:
    return -(-(_HEAD.size + pickle_length) // _PAGE) * _PAGE


def _checksum(key: str, *parts: bytes | memoryview) -> bytes:
    state = xxhash.xxh3_128(key.encode())
    for part in parts:
        state.update(part)
    return state.digest()
