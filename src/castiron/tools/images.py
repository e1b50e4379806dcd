"""Turns image files into what a vision model takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from castiron.base.dtypes import FLOAT32, UINT8, Array
from castiron.base.errors import InputError

Size: TypeAlias = tuple[int, int]
"""Height, then width."""

IMAGENET_MEAN = (255 * 0.485, 255 * 0.456, 255 * 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_LONGEST_SIDE = 2**14
_WARPED_FROM = 384  # From this size on, ConvNeXt's processor does not crop.


def read_image(path: Path) -> Image.Image:
    """Upright and in 8-bit RGB. Alpha is dropped, as it is in training."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip.
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(UINT8))
        return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    except UnidentifiedImageError:
        raise InputError(f"cannot read {path}: it is not an image in a known format") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the image {path}: {reason}") from None


def images_in(folder: Path) -> list[Path]:
    suffixes = {x for x, format in Image.registered_extensions().items() if format in Image.OPEN}
    try:
        paths = sorted(x for x in folder.iterdir() if x.suffix.lower() in suffixes)
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}") from None
    if not (found := [x for x in paths if not x.name.startswith(".")]):
        raise InputError(f"the folder {folder} has no images")
    return found


@dataclass(frozen=True)
class Framing:
    """How an image of any size is brought to the model's."""

    size: Size | None = None
    """What the model was trained on, if that is known."""
    zoom: float = 1.0
    """The image is made this much larger than the model takes, and the middle is cut out."""
    stretches: bool = False
    """Whether the sides are scaled apart, as opposed to the longer one being cropped."""
    resampling: Image.Resampling = Image.Resampling.BILINEAR

    def apply(self, image: Image.Image, size: Size) -> Image.Image:
        height, width = size
        across, down = width * self.zoom / image.width, height * self.zoom / image.height
        if not self.stretches:
            across = down = max(across, down)
        # The whole is never resized, since a long, thin image would grow huge. The cut falls where
        # it would among the whole's pixels.
        box = []
        for old, new, factor in ((image.width, width, across), (image.height, height, down)):
            whole = max(int(old * factor + 1e-6), new)
            start = (whole - new) // 2
            box.append((start * old / whole, (start + new) * old / whole))
        (left, right), (top, bottom) = box
        return image.resize((width, height), self.resampling, (left, top, right, bottom))


@dataclass(frozen=True)
class Scaling:
    """Glow's formula: a pixel p becomes (p - mean) / deviation * (high - low) / 255 + low."""

    channel_order: str = "BGR"
    low: float = 0
    high: float = 255
    mean: tuple[float, ...] = (0,)
    deviation: tuple[float, ...] = (1,)

    def pixels(self, image: Image.Image, channels: int) -> Array:
        """[height, width, channels], in bytes."""
        pixels = np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
        return pixels[..., ::-1] if self.channel_order == "BGR" else pixels

    def apply(self, pixels: Array) -> Array:
        mean, deviation = (np.array(each, FLOAT32) for each in (self.mean, self.deviation))
        if pixels.shape[-1] == 1:
            mean, deviation = mean.mean(), deviation.mean()
        return np.asarray((pixels - mean) / deviation * ((self.high - self.low) / 255) + self.low)

    def __str__(self) -> str:
        mean, deviation = (
            ",".join(f"{x:.4g}" for x in each) for each in (self.mean, self.deviation)
        )
        span = f"{self.low:g} to {self.high:g}"
        return f"{self.channel_order}, {span}, mean {mean}, stddev {deviation}"


IMAGENET = Scaling("RGB", 0, 1, IMAGENET_MEAN, IMAGENET_DEVIATION)


def from_config(config: Mapping[str, Any]) -> tuple[Framing, Scaling]:
    """A Hugging Face `preprocessor_config.json`. What it has wrong raises a built-in error."""
    config = {key: value for key, value in config.items() if value is not None}
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    mean, deviation = np.zeros(1), np.ones(1)
    if config.get("do_normalize", "image_mean" in config):
        mean = np.array(config.get("image_mean", np.divide(IMAGENET_MEAN, 255)), float, ndmin=1)
        deviation = np.array(config.get("image_std", IMAGENET_DEVIATION), float, ndmin=1)
    if {mean.shape, deviation.shape} - {(1,), (3,)} or not (deviation.all() and factor > 0):
        raise ValueError("it needs one or three means and deviations, and no factor of 0")
    # EfficientNet's processor shifts by one, and divides twice.
    mean = mean + bool(config.get("rescale_offset"))
    deviation = deviation ** (1 + bool(config.get("include_top")))
    order = "BGR" if config.get("do_flip_channel_order") else "RGB"
    return _framing(config), Scaling(order, 0, 255 * factor, tuple(mean / factor), tuple(deviation))


def _framing(config: Mapping[str, Any]) -> Framing:
    def size_in(entry: Any) -> Size:
        if isinstance(entry, Mapping):
            entry = entry.get("shortest_edge") or (entry["height"], entry["width"])
        height, width = map(int, np.broadcast_to(entry, 2))
        if not 0 < min(height, width) <= max(height, width) <= _LONGEST_SIDE:
            raise ValueError(f"a size cannot be {entry}")
        return height, width

    crops = config.get("do_center_crop", True) and "crop_size" in config
    crop = size_in(config["crop_size"]) if crops else None
    resampling = Image.Resampling(config.get("resample", Image.Resampling.BILINEAR))
    if "size" not in config or not config.get("do_resize", True):
        return Framing(crop, resampling=resampling)
    entry, size = config["size"], size_in(config["size"])
    if "crop_pct" in config:
        if size[0] >= _WARPED_FROM:
            return Framing(size, 1, True, resampling)
        return Framing(crop or size, int(size[0] / config["crop_pct"]) / size[0], False, resampling)
    by_edge = "shortest_edge" in entry if isinstance(entry, Mapping) else crops
    return Framing(crop or size, size[0] / (crop or size)[0], not by_edge, resampling)
