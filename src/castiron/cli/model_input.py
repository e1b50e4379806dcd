"""Glow's `--model-input NAME,TYPE,[D,..]`."""

import re
from collections.abc import Sequence

import click
import numpy as np

from castiron.base.artifact import Variant

_PLAIN_TYPES = ("float16", "float32", "float64", "bool", "int8", "int16", "int32", "int64", "uint8")
_INPUT_TYPES = {
    "float": "float32",
    **{name: name for name in _PLAIN_TYPES},
    **{f"{name}q": name for name in ("int8", "int16", "int32", "uint8")},
}
_MODEL_INPUT = re.compile(
    r"(?P<name>[^,]+)(,(?P<type>\w+)(,(?P<scale>[^,\[]+),(?P<zero>-?\d+))?(,\[(?P<sizes>.*)\])?)?"
)


def parse(given: Sequence[str]) -> Variant:
    shapes, dtypes, quantised = {}, {}, {}
    for entry in given:
        parts = _MODEL_INPUT.fullmatch(re.sub(r",\s+", ",", entry))
        if not parts:
            raise click.BadParameter(f"{entry!r} is not NAME,TYPE,[D,..]")
        name, type = parts["name"], parts["type"] or "float"
        if type not in _INPUT_TYPES:
            raise click.BadParameter(f"the type {type!r} is not one of {', '.join(_INPUT_TYPES)}")
        if type.endswith("q") != bool(parts["scale"]):
            raise click.BadParameter("a quantised type, and no other, takes SCALE,OFFSET")
        dtypes[name] = np.dtype(_INPUT_TYPES[type])
        try:
            if parts["sizes"] is not None:
                sizes = filter(None, map(str.strip, parts["sizes"].split(",")))
                shapes[name] = tuple(None if n in ("?", "-1") else int(n) for n in sizes)
            if parts["scale"]:
                quantised[name] = (name, float(parts["scale"]), int(parts["zero"]))
        except ValueError:
            raise click.BadParameter(
                f"{entry!r} has something else where a number belongs"
            ) from None
    return Variant(
        shapes=tuple(sorted(shapes.items())),
        dtypes=tuple(sorted(dtypes.items())),
        quantised=tuple(sorted(quantised.values())),
    )
