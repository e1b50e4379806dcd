"""Batch inference on Ray Data."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import ray

from castiron.api.model import Model, compile
from castiron.base.dtypes import OBJECT, Array
from castiron.base.errors import InputError
from castiron.base.limits import MAX_THREADS
from castiron.runtime.feeds import unknown_name

__all__ = ["Predictor"]


class Predictor:
    """A class for `Dataset.map_batches`. It replaces a model's input columns with its outputs.

    Args:
        model: A `castiron.Model`, or anything that `castiron.compile` takes.
        columns: The column for each input, where their names differ.
        constants: Inputs that are the same for every batch, and have no column.
        outputs: The outputs to keep. By default, all.
    """

    def __init__(
        self,
        model: Any,
        *,
        columns: Mapping[str, str] | None = None,
        constants: Mapping[str, Any] | None = None,
        outputs: Iterable[str] | None = None,
    ) -> None:
        self.model = model if isinstance(model, Model) else compile(model)
        if threads := _actor_threads():
            self.model.threads = threads
        self._constants = dict(constants or {})
        self._outputs = outputs if isinstance(outputs, str | None) else list(outputs)
        inputs = [each for each in self.model.inputs if each.name not in self._constants]
        self._columns = {each.name: each.name for each in inputs}
        for name, column in (columns or {}).items():
            if name not in self._columns:
                raise unknown_name(name, "input", self._columns)
            self._columns[name] = column
        if not inputs:
            raise InputError("at least one of the model's inputs must come from a column")
        self._takes_one_row = any(each.shape and each.shape[0] == 1 for each in inputs)

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Any]:
        for name, column in self._columns.items():
            if column not in batch:
                raise InputError(f"input {name!r} needs a column {column!r}, but has {list(batch)}")
        feed = {name: batch[column] for name, column in self._columns.items()}
        kept = {name: batch[name] for name in batch if name not in self._columns.values()}
        count = len(next(iter(feed.values())))
        if count and (self._takes_one_row or any(map(_is_ragged, feed.values()))):
            rows = [self._run({k: x[i : i + 1] for k, x in feed.items()}, 1) for i in range(count)]
            results = {name: _joined([row[name][0] for row in rows]) for name in rows[0]}
        else:
            results = self._run(feed, count)
        if clashes := kept.keys() & results.keys():
            raise InputError(f"output {min(clashes)!r} would overwrite the column of that name")
        return kept | results

    def _run(self, feed: Mapping[str, Array], count: int) -> dict[str, Any]:
        dense = {name: np.stack(list(x)) if _holds_arrays(x) else x for name, x in feed.items()}
        results = self.model.run(dense | self._constants, outputs=self._outputs)
        for name, value in results.items():
            shape = (len(value),) if isinstance(value, list) else np.shape(value)
            if shape[:1] != (count,):
                raise InputError(
                    f"output {name!r} has shape {list(shape)}, not an entry for each of "
                    f"{count} rows; leave it out with `outputs`"
                )
        return {name: _joined(x) if isinstance(x, list) else x for name, x in results.items()}


def _actor_threads() -> int | None:
    """Actors share a machine, so each keeps to the CPUs that Ray has reserved for it."""
    if not ray.is_initialized() or ray.get_runtime_context().get_actor_id() is None:
        return None
    cpus: float = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
    return min(max(math.floor(cpus), 1), MAX_THREADS)


def _holds_arrays(column: Array) -> bool:
    """Ray passes a column of lists, or of tensors that differ in shape, as an array of objects."""
    return column.dtype == OBJECT and len(column) > 0 and isinstance(column[0], np.ndarray)


def _is_ragged(column: Array) -> bool:
    return _holds_arrays(column) and len(set(map(np.shape, column))) > 1


def _joined(rows: list[Any]) -> Array:
    are_tensors = all(isinstance(row, np.ndarray | np.generic) for row in rows)
    if are_tensors and len(set(map(np.shape, rows))) == 1:
        return np.stack(rows)
    return np.fromiter(rows, OBJECT, len(rows))
