"""Tensors in files."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from castiron.base.artifact import Placeholder
from castiron.base.dtypes import Array, kind_of
from castiron.base.errors import Error, InputError
from castiron.tools.output_files import replacing


def read_tensors(path: Path) -> dict[str, Array]:
    """From `.npz`, `.npy` or an ONNX `.pb` tensor. A tensor that has no name is under ""."""
    try:
        if path.suffix.lower() == ".pb":
            return _read_onnx_tensor(path)
        return _read_numpy_file(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # Damage surfaces as the errors of zipfile, zlib, tokenize and more.
        reason = "it is not a NumPy file of plain arrays" if "pickle" in str(error) else error
        raise InputError(f"cannot read {path}: {reason}") from None


def _read_numpy_file(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):  # NumPy opens any zip file, such as a checkpoint.
            raise ValueError(f"its member {name!r} is not a NumPy array")
    return arrays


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
    wanted: Sequence[Placeholder], inputs_file: Path | None, named_files: Sequence[str]
) -> dict[str, Array]:
    """`named_files` has entries of the form NAME=FILE."""
    feed = read_tensors(inputs_file) if inputs_file else {}
    names = [each.name for each in wanted]
    if "" in feed:
        if len(names) != 1:
            raise InputError(f"{inputs_file} does not name its tensor; use --input NAME=FILE")
        feed = {names[0]: feed[""]}
    for entry in named_files:
        name, path = _name_and_path(entry, names)
        tensors = read_tensors(path)
        if len(tensors) != 1 and name not in tensors:
            raise InputError(f"{path} holds {len(tensors)} arrays, and none is {name!r}")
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


def _name_and_path(entry: str, names: Sequence[str]) -> tuple[str, Path]:
    if "=" not in entry:
        raise InputError(f"--input takes NAME=FILE, not {entry!r}")
    # A name may hold "=" itself.
    fitting = (name for name in names if entry.startswith(f"{name}="))
    name = max(fitting, key=len, default=entry.partition("=")[0])
    return name, Path(entry.removeprefix(f"{name}="))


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


def arrays_in(value: Any) -> list[Array]:
    return [array for _, array in flattened("", value)]


def _plain(array: Array) -> Array:
    return array.astype(str) if array.dtype.hasobject else array


def write_tensors(path: Path, values: Mapping[str, Any]) -> None:
    """Not by `np.savez`, which cannot take the names "file" and "allow_pickle"."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in (part for each in values.items() for part in flattened(*each)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
