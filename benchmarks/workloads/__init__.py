"""The models that are timed. Each recipe writes a model, and returns one or two feeds for it."""

import importlib
import tempfile
from pathlib import Path

import numpy as np
import platformdirs

RECIPES = {
    **dict.fromkeys(["superpoint", "resnet50", "ocr_det", "ocr_rec", "deeplab"], "vision"),
    **dict.fromkeys(["piper", "silero_vad", "whisper_enc"], "speech"),
    **dict.fromkeys(["minilm", "minilm_int8", "gpt2_step", "loop_decoder"], "language"),
    "ssd": "detection",
    "forest": "tabular",
}
DEFAULT_FOLDER = platformdirs.user_cache_path("castiron-benchmarks")


def prepare(name, folder):
    """The model's path and its feeds, built if `folder` lacks them."""
    home = folder / name
    if not home.exists():
        import torch

        torch.manual_seed(0)
        recipe = getattr(importlib.import_module(f"{__name__}.{RECIPES[name]}"), name)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            (built := Path(scratch, name)).mkdir()
            for suffix, feed in zip(("", "2"), recipe(built / "model.onnx"), strict=False):
                np.savez(built / f"inputs{suffix}.npz", **feed)
            built.rename(home)
    return home / "model.onnx", [dict(np.load(path)) for path in sorted(home.glob("inputs*.npz"))]
