"""The operators that run in Python, because they work on text or image files.

Each takes arrays, with strings as Python objects, and returns a tuple of arrays.
"""

import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from castiron.base.dtypes import OBJECT, Array

Results = tuple[Any, ...]


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), OBJECT)


def format_numbers(numbers: Array) -> Results:
    def plain(number: Any) -> str:
        if numbers.dtype.kind != "f":
            return str(int(number))
        special = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(str(number))
        return special or np.format_float_positional(numbers.dtype.type(number), trim="-")

    return (_each(plain, numbers),)


def parse_numbers(texts: Array, *, whole: bool) -> Results:
    def to_int64(text: str) -> int:
        number = int(text) if text.strip().lstrip("+-").isdecimal() else int(float(text))
        return (number + 2**63) % 2**64 - 2**63

    return (_each(to_int64 if whole else float, texts),)


def concatenate(first: Array, second: Array) -> Results:
    return (first + second,)


def full_match(texts: Array, *, pattern: str) -> Results:
    compiled = re.compile(pattern, re.ASCII)  # RE2's classes, such as \w, are ASCII.
    return (_each(lambda text: bool(compiled.fullmatch(text)), texts),)


def split(texts: Array, *, delimiter: str, most: int) -> Results:
    rows: list[list[str]]
    rows = [text.split(delimiter or None, most) if text else [] for text in texts.flat]
    width = max(map(len, rows), default=0)
    padded = np.array([row + [""] * (width - len(row)) for row in rows], OBJECT)
    return padded.reshape(*texts.shape, width), np.reshape(list(map(len, rows)), texts.shape)


def normalise(
    texts: Array, *, stopwords: tuple[str, ...], case_sensitive: bool, change: str
) -> Results:
    fold = str if case_sensitive else str.lower
    dropped = set(map(fold, stopwords))
    cased = {"LOWER": str.lower, "UPPER": str.upper}.get(change, str)
    kept = [cased(text) for text in texts.flat if fold(text) not in dropped]
    return (np.array(kept or [""], OBJECT),)


def sort_order(texts: Array) -> Results:
    """Numbers that order as the strings do."""
    return (np.unique(texts, return_inverse=True)[1].reshape(texts.shape),)


def decode_image(encoded: Array, *, mode: str) -> Results:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(encoded.tobytes())) as image:
            return (np.atleast_3d(np.asarray(image.convert(mode))),)
    except (Image.DecompressionBombError, SyntaxError) as error:  # The second is for a bad PNG.
        raise ValueError(error) from None
