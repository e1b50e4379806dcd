"""Runs a model on images, in the shape that it turns out to take."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from castiron.api.runner import Runner
from castiron.api.variants import Variants
from castiron.base.artifact import Placeholder, Signature
from castiron.base.dtypes import UINT8, Array, value_range
from castiron.base.errors import InputError, ModelError, RunError, listed
from castiron.base.source import FileSource, Source
from castiron.runtime.threads import default_threads
from castiron.tools import images, text_files
from castiron.tools.images import Framing, Scaling, Size

PREPROCESSOR_CONFIG, CONFIG = "preprocessor_config.json", "config.json"

_USUAL_SIDES = (224, 227, 299, 256, 28, 32, 64, 96, 128, 160, 192, 240, 288, 320, 384, 448, 512)
_OTHER_SIDES = range(4, 129)
_MOST_PIXELS_KEPT = 512 * 512
"""A larger image is a photograph as it was taken, not one that was prepared for the model."""


def beside(source: Source, name: str) -> Path | None:
    """A file in the model's folder. Hugging Face keeps exports one folder further down."""
    if not isinstance(source, FileSource):
        return None
    folder = source.path.parent
    folders = [folder, folder.parent] if folder.name == "onnx" else [folder]
    return next((each / name for each in folders if (each / name).is_file()), None)


def default_preprocessing(source: Source) -> tuple[str, Framing, Scaling]:
    """With where it comes from."""
    if not isinstance(source, FileSource):
        return "Glow's defaults", Framing(), Scaling()
    if not (path := beside(source, PREPROCESSOR_CONFIG)):
        return "ImageNet normalisation", Framing(), images.IMAGENET
    try:
        return str(path), *images.from_config(text_files.read_json(path))
    except (ValueError, TypeError, KeyError, ArithmeticError) as error:
        raise InputError(f"cannot follow {path}: {error!r}") from None


def read_labels(source: Source, path: Path | None) -> dict[int, str]:
    if path:
        return dict(enumerate(text_files.read_lines(path)))
    config = beside(source, CONFIG)
    try:
        names = text_files.read_json(config).get("id2label") or {} if config else {}
        return {int(number): str(name) for number, name in names.items()}
    except (ValueError, AttributeError):
        raise InputError(f"'id2label' in {config} must map numbers to names") from None


def _image_input(signature: Signature) -> Placeholder:
    """The one input that needs a value."""
    required = [each for each in signature.inputs if each not in signature.initializers]
    found = required or signature.inputs[:1]
    if len(found) != 1:
        names = listed([each.name for each in found])
        hint = signature.hint or ("" if found else "; name it with --model-input-name")
        raise InputError(f"a classifier has one input, but this model has {names}{hint}")
    if found[0].shape is not None and len(found[0].shape) != 4:
        raise InputError(f"input {found[0].name!r} is no batch of images, which has rank 4")
    return found[0]


@dataclass(frozen=True)
class Form:
    """A shape in which a model may take an image."""

    layout: str
    channels: int
    size: Size

    def shape(self, batch: int) -> tuple[int, ...]:
        sizes = dict(zip("NCHW", (batch, self.channels, *self.size), strict=True))
        return tuple(sizes[axis] for axis in self.layout)

    def __str__(self) -> str:
        return f"{self.layout}, {self.size[0]}x{self.size[1]}" + ", grey" * (self.channels == 1)


class Classifier:
    """A Caffe2 file has no shapes, so the model is tried on blank images until one fits."""

    def __init__(
        self,
        variants: Variants,
        threads: int | None,
        framing: Framing,
        scaling: Scaling,
        layout: str | None,
    ) -> None:
        if len(outputs := [each.name for each in variants.signature.outputs]) != 1:
            raise InputError(f"the model has the outputs {listed(outputs)}; give --output-name")
        self._input = _image_input(variants.signature)
        self._runner = Runner(variants, threads or default_threads())
        self._framing, self._scaling = framing, scaling
        self._layouts = [layout] if layout else ["NCHW", "NHWC"]
        self._pins = [n if isinstance(n, int) else None for n in self._input.shape or [None] * 4]
        self._codes = next(((scale, zero) for _, scale, zero in variants.base.quantised), None)
        self.takes_bytes = self._input.dtype == UINT8 and not self._codes
        self._refusals: dict[Form, str] = {}
        """Why each form that was tried does not fit. It is empty for one that does."""
        self._announced: set[Form] = set()

    def classify(
        self, files: Sequence[str], batch: int, announce: Callable[[Form], None]
    ) -> Iterator[tuple[str, Array | InputError]]:
        """The scores of each file, or why it has none. `announce` hears of each resizing."""
        batch = self._pins[0] or batch or len(files)
        for start in range(0, len(files), batch):
            some, prepared, errors = files[start : start + batch], [], {}
            for file in some:
                try:
                    image = images.read_image(Path(file))
                except InputError as error:
                    errors[file] = error
                else:
                    prepared.append(self._prepare(image, announce))
            scores = self._scores(prepared)
            yield from ((file, errors.get(file) or next(scores)) for file in some)

    def _prepare(self, image: Image.Image, announce: Callable[[Form], None]) -> Array:
        form = self._form_for(own := (image.height, image.width))
        if form.size != own and form not in self._announced:
            self._announced.add(form)
            announce(form)
        pixels = self._scaling.pixels(self._framing.apply(image, form.size), form.channels)
        if not self.takes_bytes:
            pixels = self._scaling.apply(pixels)
        if self._codes:
            scale, zero = self._codes
            pixels = np.clip(np.rint(pixels / scale) + zero, *value_range(self._input.dtype))
        return pixels.transpose(2, 0, 1) if form.layout == "NCHW" else pixels

    def _scores(self, prepared: Sequence[Array]) -> Iterator[Array]:
        """Neighbours of one shape run together, filled up to the batch if the model fixes it."""
        for _, group in itertools.groupby(prepared, np.shape):
            batch = np.array(list(group), self._input.dtype)
            spare = (self._pins[0] or len(batch)) - len(batch)
            yield from self._run(np.pad(batch, [(0, spare), *[(0, 0)] * 3]))[: len(batch)]

    def _run(self, batch: Array) -> Array:
        ((name, scores),) = self._runner.run({self._input.name: batch}, None).items()
        if not isinstance(scores, np.ndarray) or scores.dtype.hasobject:
            raise InputError(f"output {name!r} is not a tensor of scores")
        # Axes of size 1 aside, it must be [classes] or [images, classes].
        long = [size for size in scores.shape if size != 1]
        if not scores.size or long[:-1] not in ([], [len(batch)]) or scores.size % len(batch):
            raise RunError(f"output {name!r} is {list(scores.shape)}, not scores for each image")
        return scores.reshape(len(batch), -1).astype(np.float64)

    def _form_for(self, own: Size) -> Form:
        squares = [(side, side) for side in (*_USUAL_SIDES, *_OTHER_SIDES)]
        sizes = [own, *squares] if own[0] * own[1] <= _MOST_PIXELS_KEPT else [*squares, own]
        trained = [self._framing.size] if self._framing.size else []
        forms = (form for size in (*trained, *sizes) for form in self._declared_forms(size))
        if not (first := next(forms, None)):
            shape = list(self._input.shape or ())
            layouts = " or ".join(self._layouts)
            raise InputError(f"the input {shape} does not hold 1 or 3 channels in {layouts}")
        if found := next(filter(self._fits, itertools.chain([first], forms)), None):
            return found
        raise ModelError(
            f"the model takes no image that was tried; give its shape with --model-input\n"
            f"  for {first}: {self._refusals[first]}"
        )

    def _declared_forms(self, size: Size) -> Iterator[Form]:
        for layout in self._layouts:
            pins = dict(zip(layout, self._pins, strict=True))
            for channels in (3, 1):
                if pins["C"] in (None, channels):
                    yield Form(layout, channels, (pins["H"] or size[0], pins["W"] or size[1]))

    def _fits(self, form: Form) -> bool:
        if form not in self._refusals:
            self._refusals[form] = ""
            try:
                if None in self._pins[1:]:
                    self._run(np.zeros(form.shape(self._pins[0] or 1), self._input.dtype))
            except RunError as error:
                self._refusals[form] = str(error)
        return not self._refusals[form]


def best(scores: Array, count: int, *, softmax: bool) -> list[tuple[int, float]]:
    """The highest scores and their places, best first."""
    if count > scores.size:
        raise InputError(f"--topk is {count}, but the model has only {scores.size} classes")
    if softmax:
        weights = np.exp(scores - scores.max())
        scores = weights / weights.sum()
    return [(int(at), float(scores[at])) for at in np.argsort(-scores, kind="stable")[:count]]
