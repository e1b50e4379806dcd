"""Tensors in files."""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from castiron.base.artifact import Placeholder
from castiron.base.dtypes import Array, kind_of
from castiron.base.errors import Error, InputError


def read_tensors(path: Path) -> dict[str, Array]:
    """From `.npz`, `.npy` or an ONNX `.pb` tensor. A tensor that has no name is under ""."""
    try:
        if path.suffix.lower() == ".pb":
            return _read_onnx_tensor(path)
        loaded = np.load(path, allow_pickle=False)
        return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        reason = "it is not a NumPy file of plain arrays" if "pickle" in str(error) else error
        raise InputError(f"cannot read {path}: {reason}") from None


def _read_onnx_tensor(path: Path) -> dict[str, Array]:
    import onnx
    from google.protobuf.message import DecodeError

    from castiron.base.source import FileSource
    from castiron.frontends.onnx.files import TensorReader

    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        return {tensor.name: TensorReader(FileSource(path))(tensor)}
    except (DecodeError, Error):
        raise ValueError("it is not an ONNX tensor") from None


def read_feed(
    wanted: Sequence[Placeholder], bundle: Path | None, named: Sequence[str]
) -> dict[str, Array]:
    """`named` has entries of the form NAME=FILE."""
    feed, names = read_tensors(bundle) if bundle else {}, [each.name for each in wanted]
    if "" in feed:
        if len(names) != 1:
            raise InputError(f"{bundle} does not name its tensor; use --input NAME=FILE")
        feed = {names[0]: feed[""]}
    for entry in named:
        # A name may hold "=" itself.
        name = max(
            (x for x in names if entry.startswith(f"{x}=")),
            key=len,
            default=entry.partition("=")[0],
        )
        if name == entry:
            raise InputError(f"--input takes NAME=FILE, not {entry!r}")
        tensors = read_tensors(Path(entry[len(name) + 1 :]))
        if len(tensors) != 1 and name not in tensors:
            raise InputError(
                f"{entry[len(name) + 1 :]} holds {len(tensors)} arrays, and none is {name!r}"
            )
        feed[name] = tensors.get(name, next(iter(tensors.values())))
    for each in wanted:  # NumPy's files keep only the size of a dtype such as bfloat16.
        found = feed.get(each.name)
        if (
            found is not None
            and found.dtype.kind == kind_of(each.dtype) == "V"
            and found.itemsize == each.dtype.itemsize
        ):
            feed[each.name] = found.view(each.dtype)
    return feed


def make_up_feed(wanted: Sequence[Placeholder]) -> dict[str, Array]:
    """A batch of one, and 64 for every other dynamic size. Integers are 1, as masks need."""
    random, feed = np.random.default_rng(0), {}
    for each in wanted:
        if each.shape is None or each.containers or each.dtype.hasobject:
            raise InputError(
                f"cannot make up a value for {each.name!r}; give --inputs or --model-input"
            )
        shape = [
            size if isinstance(size, int) else 64 if axis else 1
            for axis, size in enumerate(each.shape)
        ]
        values = random.random(shape) if "float" in each.dtype.name else np.ones(shape)
        feed[each.name] = np.asarray(values).astype(each.dtype)
    return feed


def flattened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Containers as plain arrays: `name/0` and so on, or `name/keys` and `name/values`."""
    if isinstance(value, dict):
        yield f"{name}/keys", np.array(list(value))
        yield f"{name}/values", np.array(list(value.values()))
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield f"{name}/keys", np.array(list(value[0]))
        yield f"{name}/values", np.array([list(row.values()) for row in value])
    elif isinstance(value, list):
        yield from ((f"{name}/{position}", _plain(x)) for position, x in enumerate(value))
    elif value is not None:
        yield name, _plain(value)


def _plain(array: Array) -> Array:
    return array.astype(str) if array.dtype.hasobject else array


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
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


def write_tensors(path: Path, values: Mapping[str, Any]) -> None:
    """Not by `np.savez`, which cannot take the names "file" and "allow_pickle"."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in (part for each in values.items() for part in flattened(*each)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
