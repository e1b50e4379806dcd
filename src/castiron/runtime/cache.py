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
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import platformdirs
import xxhash

from castiron.base.dtypes import UINT8, Array

MAX_BYTES = 20 * 2**30
_HEAD = struct.Struct("<16sQ")
_CHECKSUM_BYTES = 16
_SUFFIX, _UNFINISHED = ".entry", ".unfinished"

logger = logging.getLogger("castiron")


def directory() -> Path:
    return Path(os.environ.get("CASTIRON_CACHE_DIR") or platformdirs.user_cache_dir("castiron"))


@functools.cache
def compiler_digest() -> str:
    """Stands for all the code that could change what is generated."""
    state = xxhash.xxh3_128(llvmlite.__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        state.update(path.read_bytes())
    return state.hexdigest()


def key_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii((compiler_digest(), parts)).encode())


class MissError(Exception):
    """Says why an entry cannot be used."""


def load(key: str) -> tuple[Any, Array]:
    path = directory() / (key + _SUFFIX)
    try:
        with path.open("rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        checksum, length = _HEAD.unpack_from(content)
    except FileNotFoundError:
        raise MissError(f"{directory()} has no entry") from None
    except (OSError, ValueError, struct.error) as error:
        raise MissError(f"{path} cannot be read ({error})") from None
    if checksum != _checksum(key, content[_CHECKSUM_BYTES:]):
        raise MissError(f"{path} is damaged")
    with contextlib.suppress(OSError):
        path.touch()  # The entries used longest ago are evicted first.
    weights = np.frombuffer(content, UINT8, offset=_weights_offset(length))
    return pickle.loads(content[_HEAD.size : _HEAD.size + length]), weights


def store(key: str, entry: object, weights: Array | None = None) -> None:
    pickled = pickle.dumps(entry)
    front = (_HEAD.pack(b"", len(pickled)) + pickled).ljust(_weights_offset(len(pickled)), b"\0")
    parts = (front[_CHECKSUM_BYTES:], b"" if weights is None else weights.data)
    folder, unfinished = directory(), None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, suffix=_UNFINISHED, delete=False) as file:
            unfinished = Path(file.name)
            file.writelines([_checksum(key, *parts), *parts])
        unfinished.chmod(0o644)  # The folder's mode decides who else may read it.
        unfinished.replace(folder / (key + _SUFFIX))
        _evict()
    except OSError as error:
        logger.warning("cannot write to the cache in %s: %s", folder, error.strerror)
    finally:
        if unfinished:
            unfinished.unlink(missing_ok=True)


def files() -> list[Path]:
    return [path for path in directory().glob("*") if path.suffix in (_SUFFIX, _UNFINISHED)]


def _evict() -> None:
    with contextlib.suppress(FileNotFoundError):  # Another process is at it too.
        found = sorted(((path.stat(), path) for path in files()), key=lambda x: -x[0].st_mtime)
        total = 0
        for position, (status, path) in enumerate(found):
            total += status.st_size
            if total > MAX_BYTES and position > 1:
                path.unlink()


def _weights_offset(pickle_length: int) -> int:
    return -(-(_HEAD.size + pickle_length) // 4096) * 4096


def _checksum(key: str, *parts: bytes | memoryview) -> bytes:
    state = xxhash.xxh3_128(key.encode())
    for part in parts:
        state.update(part)
    return state.digest()
