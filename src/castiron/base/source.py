"""Where a model's bytes come from."""

import mmap
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import BinaryIO

import xxhash

from castiron.base.errors import ModelError

MAIN = ""
"""The location of the model's own file. Other locations name its external data."""

INIT = "init_net"
"""The location of a Caffe2 model's weights."""

_CHUNK = 2**18


@dataclass(frozen=True)
class MemorySource:
    files: Mapping[str, bytes] = field(repr=False)
    name: str = "the model"
    suffix: str = ""

    @property
    def size(self) -> int:
        return len(self.files[MAIN])

    def read(self, location: str) -> bytes:
        if location not in self.files:
            raise ModelError(
                f"{self.name} keeps weights in {location!r}, so it must be given by its path"
            )
        return self.files[location]

    def digest(self, location: str) -> str:
        return xxhash.xxh3_128_hexdigest(self.read(location))


@dataclass(frozen=True)
class FileSource:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def suffix(self) -> str:
        return self.path.suffix

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def read(self, location: str) -> bytes | mmap.mmap:
        with self._open(location) as file:
            if location == MAIN or not os.fstat(file.fileno()).st_size:
                return file.read()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def digest(self, location: str) -> str:
        state = xxhash.xxh3_128()
        with self._open(location) as file:
            while chunk := file.read(_CHUNK):
                state.update(chunk)
        return state.hexdigest()

    def locate(self, location: str) -> Path:
        """Of external data. A downloaded model must not be able to read its user's other files."""
        path = self.path.parent / location.replace("\\", "/")
        # In a Hugging Face cache, the model and its data are links into one folder of blobs.
        homes = (_resolved(self.path.parent), _resolved(self.path).parent)
        plain = "\0" not in location and not PurePath(location).is_absolute()
        if not (plain and any(map(_resolved(path).is_relative_to, homes))):
            raise ModelError(
                f"the external data {location!r} is outside the model's folder; "
                "copy it there, and name it by a relative path"
            )
        return path

    @contextmanager
    def _open(self, location: str) -> Iterator[BinaryIO]:
        if "\0" in self.name:
            raise ModelError(f"cannot read {self.name!r}: a path cannot hold a null character")
        path = self.path
        try:
            if location != MAIN:
                path = self.locate(location)
            if path.exists() and not path.is_file():  # Opening a pipe could wait for ever.
                raise ModelError(f"cannot read {path}: it is not a file")
            with path.open("rb", buffering=0) as file:
                yield file
        except OSError as error:
            what = "" if location == MAIN else "the model's external data "
            hint = "check the path" if location == MAIN else "keep it beside the model"
            raise ModelError(
                f"cannot read {what}{error.filename or path}: {error.strerror}; {hint}"
            ) from None


def _resolved(path: Path) -> Path:
    """Unlike `Path.resolve`, it leaves a loop of links for whatever opens the path to report."""
    return Path(os.path.realpath(path))


SingleSource = FileSource | MemorySource
"""One file, and any external data that it names."""


@dataclass(frozen=True)
class Caffe2Source:
    predict: SingleSource
    init: SingleSource

    @classmethod
    def in_folder(cls, folder: Path) -> "Caffe2Source":
        def find(net: str) -> FileSource:
            paths = (folder / (net + suffix) for suffix in (".pb", ".pbtxt"))
            if path := next(filter(os.path.lexists, paths), None):
                return FileSource(path)
            raise ModelError(
                f"the folder {folder} has no {net}.pb or {net}.pbtxt, as a Caffe2 model needs"
            )

        return cls(find("predict_net"), find("init_net"))

    @property
    def name(self) -> str:
        return self.predict.name

    def digest(self, location: str) -> str:
        return (self.init if location == INIT else self.predict).digest(MAIN)


Source = SingleSource | Caffe2Source


def is_folder(path: str | Path) -> bool:
    """Unlike `Path.is_dir`, it never raises, so whatever opens the path can say what is wrong."""
    return os.path.isdir(path)  # noqa: PTH112


def in_memory(source: Source, locations: Iterable[str]) -> Source:
    """A copy that needs no files."""

    def copy(part: SingleSource, locations: Iterable[str]) -> MemorySource:
        return MemorySource({at: bytes(part.read(at)) for at in locations}, part.name, part.suffix)

    if isinstance(source, Caffe2Source):
        return Caffe2Source(copy(source.predict, [MAIN]), copy(source.init, [MAIN]))
    return copy(source, locations)
