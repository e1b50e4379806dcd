"""Translates with a Caffe2 model that has its beam search unrolled, as Glow's examples do."""

import itertools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from castiron.api.model import Model
from castiron.api.variants import Variants
from castiron.base.artifact import Variant
from castiron.base.dtypes import FLOAT32, INT32, INT64, Array, DType
from castiron.base.errors import Error, InputError, ModelError, RunError, listed
from castiron.base.source import Caffe2Source
from castiron.tools import text_files

_PAD, _END, _UNKNOWN, _FIRST_WORD = 0, 2, 3, 100
_SENTENCE = "encoder_inputs"
_BEAMS = ("output_token_beam_list", "output_score_beam_list", "output_prev_index_beam_list")
_USUAL_LENGTH, _USUAL_BEAM, _LONGEST_TRIED = 10, 6, 512


def _words(line: str) -> list[str]:
    """Split only at ASCII's spaces, since a dictionary's word may hold a no-break space."""
    return re.findall(r"\S+", line, re.ASCII)


class Dictionary:
    """Each line is a word and a count. Its number follows from its place."""

    def __init__(self, path: Path) -> None:
        words = ("".join(_words(line)[:1]) for line in text_files.read_lines(path))
        self._words = dict(enumerate(words, _FIRST_WORD)) | {_PAD: "<PAD>", _END: "<EOS>"}
        self._numbers = {word: number for number, word in self._words.items()}

    def encode(self, sentence: str, length: int) -> list[int]:
        """Backwards, with the padding first."""
        pieces = ([x] if x in self._numbers else x.split() for x in _words(sentence))
        numbers = [self._numbers.get(word, _UNKNOWN) for piece in pieces for word in piece]
        if len(numbers) >= length:
            raise InputError(
                f"the sentence is too long: it has {len(numbers)} words, and the model takes "
                f"at most {length - 1} (--max-input-len is {length}, with the end mark)"
            )
        return [*numbers, _END, *[_PAD] * (length - len(numbers) - 1)][::-1]

    def decode(self, numbers: list[int]) -> str:
        words = (self._words.get(number, "<UNK>") for number in numbers)
        return "".join(x[:-2] if x.endswith("@@") else x + " " for x in words).rstrip(" ")


def best_sentence(tokens: Array, scores: Array, parents: Array, penalty: float) -> list[int]:
    """Each is [step, slot], and step 0 is the start. A sentence ends at its end mark."""
    steps, width = tokens.shape
    if parents[1:].min(initial=0) < 0 or parents[1:].max(initial=0) >= width:
        raise RunError("the model names a slot outside its beam")
    # A slot is closed once its sentence has ended, and dead if it only continues a closed one.
    worth, closed = np.full(tokens.shape, -np.inf), np.zeros(width, bool)
    for step in range(steps):
        dead = closed[parents[step]] if step else closed
        closed = dead | (tokens[step] == _END) | (step == steps - 1)
        # A finite floor keeps every candidate above the cells that are none.
        own = np.nan_to_num(scores[step] / np.float64(step + 1) ** penalty, nan=np.finfo(float).min)
        worth[step] = np.where(closed & ~dead, own, -np.inf)
    last, slot = np.unravel_index(worth.argmax(), worth.shape)
    backwards = []
    for step in range(last, 0, -1):
        backwards.append(int(tokens[step, slot]))
        slot = parents[step, slot]
    return list(itertools.takewhile(lambda token: token != _END, reversed(backwards)))


@dataclass(frozen=True)
class Sizes:
    """None where the model is to tell."""

    input_length: int | None
    output_length: int | None
    beam: int | None


class Translator:
    def __init__(
        self, source: Caffe2Source, declared: Variant, asked: Sizes, threads: int | None
    ) -> None:
        folder = Path(source.name).parent
        self._source, self._target = (
            Dictionary(folder / f"{side}_dictionary.txt") for side in ("src", "dst")
        )
        self._model = _compile(source, replace(declared, outputs=_BEAMS), threads)
        self._inputs = [x for x in self._model.inputs if x.name in _shapes(0, 0)]
        shown = self._model.outputs[0].shape or ()
        if len(shown) != 2:
            raise ModelError(f"{_BEAMS[0]!r} must have rank 2, for steps and slots")
        flags = {"--max-output-len": asked.output_length, "--beam-size": asked.beam}
        for (flag, size), own in zip(flags.items(), shown, strict=True):
            if size and isinstance(own, int) and size != own:
                raise InputError(f"{flag} is {size}, but the model's is {own}")
        self._steps = asked.output_length
        self._beam = shown[1] if isinstance(shown[1], int) else asked.beam or _USUAL_BEAM
        self._length = self._input_length(asked.input_length)

    def translate(self, sentence: str, penalty: float) -> str:
        tokens, scores, parents = self._run(self._source.encode(sentence, self._length))
        return self._target.decode(best_sentence(tokens, scores, parents, penalty))

    def _run(self, numbers: list[int]) -> list[Array]:
        shapes = _shapes(len(numbers), self._beam)
        feed = {each.name: np.zeros(shapes[each.name], each.dtype) for each in self._inputs}
        feed[_SENTENCE][:, 0] = numbers
        beams = list(self._model.run(feed).values())
        if len({each.shape for each in beams}) > 1 or not beams[0].size:
            raise RunError(f"the beams have the shapes {[list(each.shape) for each in beams]}")
        return [each[: self._steps] for each in beams]

    def _input_length(self, asked: int | None) -> int:
        """An unrolled encoder fails on less than its length, and may ignore any more."""
        failure: Error | None = None
        for length in range(1, max(asked or 0, _LONGEST_TRIED) + 1):
            try:
                self._run([_PAD] * length)
            except (RunError, InputError) as error:
                failure = error if length <= (asked or _USUAL_LENGTH) else failure
                continue
            if length == 1:
                return asked or _USUAL_LENGTH
            if asked not in (None, length):
                raise InputError(f"--max-input-len is {asked}, but the model's is {length}")
            return length
        raise ModelError(f"the model runs on no length of sentence: {failure}")


def _shapes(length: int | None, beam: int | None) -> dict[str, tuple[Any, ...]]:
    return {
        _SENTENCE: (length, 1),
        "attn_weights": (length,),
        "prev_hypos_indices": (beam,),
        "prev_scores": (1,),
        "prev_token": (1,),
    }


def _compile(source: Caffe2Source, declared: Variant, threads: int | None) -> Model:
    """Once, for any sizes. Early exports have their integers in 64 bits."""
    signature = Variants(source, Variant(outputs=_BEAMS), cached=True).signature
    known = {each.name for each in (*signature.inputs, *signature.initializers)}
    if _SENTENCE not in known:
        raise ModelError(f"the model is no translator: it has no input {_SENTENCE!r}")
    shapes = {name: shape for name, shape in _shapes(None, None).items() if name in known}

    def with_integers(integer: DType) -> Model:
        dtypes = {x: FLOAT32 if x in ("attn_weights", "prev_scores") else integer for x in shapes}
        variant = replace(
            declared,
            shapes=tuple(sorted((shapes | dict(declared.shapes)).items())),
            dtypes=tuple(sorted((dtypes | dict(declared.dtypes)).items())),
        )
        return Model(source, variant, threads, cache=True)

    required = (each.name for each in signature.inputs if each not in signature.initializers)
    if strangers := [name for name in required if name not in shapes]:
        raise ModelError(f"the model also needs {listed(strangers)}{signature.hint}")
    try:
        return with_integers(INT32)
    except Error as error:
        try:
            return with_integers(INT64)
        except Error:
            raise error from None
