"""Strings as numbers, so that generated code can move and compare them."""

from collections.abc import Iterable

import numpy as np

from castiron.base.dtypes import INT64, OBJECT, STRING, Array


class StringTable:
    """Equal strings get equal numbers. The empty string is 0, as padding expects."""

    def __init__(self, known: Iterable[str] = ("",)) -> None:
        self.numbers = {text: number for number, text in enumerate(known)}

    def encode(self, texts: Array) -> Array:
        numbers = [self.numbers.setdefault(text, len(self.numbers)) for text in texts.flat]
        return np.array(numbers, INT64).view(STRING).reshape(texts.shape)

    def decode(self, numbers: Array) -> Array:
        texts = np.array(list(self.numbers), OBJECT)
        return texts[numbers.reshape(-1).view(INT64)].reshape(numbers.shape)
