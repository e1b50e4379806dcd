"""Inputs for a model whose user has given none."""

from collections.abc import Sequence

import numpy as np

from castiron.base.artifact import Placeholder
from castiron.base.dtypes import Array
from castiron.base.errors import InputError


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
