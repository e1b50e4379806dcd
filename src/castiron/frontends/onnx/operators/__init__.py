"""One module for each family of operators. Importing them fills the registry."""

from castiron.frontends.onnx.operators import (
    containers,
    control,
    conversion,
    elementwise,
    generators,
    images,
    indexing,
    layers,
    reduction,
    recurrent,
    shapes,
    signals,
    text,
    windows,
)

__all__ = [
    "containers",
    "control",
    "conversion",
    "elementwise",
    "generators",
    "images",
    "indexing",
    "layers",
    "recurrent",
    "reduction",
    "shapes",
    "signals",
    "text",
    "windows",
]
