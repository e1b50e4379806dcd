"""Inputs that look like real ones."""

import codecs
import contextlib
import io
import textwrap

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

with contextlib.redirect_stdout(io.StringIO()):
    import this

TEXT = " ".join(codecs.decode(this.s, "rot13").split() * 4)
"""The Zen of Python, by Tim Peters, four times over."""


def photos(height, width, names=("chelsea", "astronaut", "coffee", "rocket")):
    """[photos, height, width, colours] in uint8, from those that scikit-image ships."""
    images = (Image.fromarray(getattr(skimage.data, name)()) for name in names)
    return np.stack([np.asarray(image.resize((width, height))) for image in images])


def planar(images, mean, deviation):
    return np.moveaxis((images / 255 - mean) / deviation, -1, 1).astype(np.float32, order="C")


def normalised_photos(size):
    return planar(photos(size, size), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def pages(count, height, width, font_size):
    images = []
    for number in range(count):
        image = Image.new("RGB", (width, height), "ivory")
        lines = "\n".join(textwrap.wrap(TEXT[90 * number :], 2 * width // font_size))
        font = ImageFont.load_default(font_size)
        ImageDraw.Draw(image).multiline_text((6, 6), lines, "black", font, spacing=font_size)
        images.append(np.asarray(image))
    return planar(np.stack(images), 0.5, 0.5)
