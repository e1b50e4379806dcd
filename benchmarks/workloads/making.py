"""Fetching and exporting models."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from castiron.tools.engines import ENGINES


def copy_from_wheel(requirement, member, path):
    """Its publisher ships the model in a package, which is read but not installed."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["-qq", "--no-deps", "--only-binary=:all:", "--dest", folder]
        subprocess.check_call([sys.executable, "-m", "pip", "download", *options, requirement])
        (wheel,) = Path(folder).iterdir()
        path.write_bytes(zipfile.Path(wheel, member).read_bytes())


def reference(path, feed):
    return ENGINES["onnxruntime"](str(path), feed, 1)()


class _Wrapped(nn.Module):
    def __init__(self, owner, function):
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *arguments):
        return self.function(*arguments)


@torch.no_grad()
def export(module, path, feed, outputs, function=None, dynamic=None):
    """Export `module`, or a `function` that uses it."""
    module = module if function is None else _Wrapped(module, function)
    arguments = tuple(map(torch.from_numpy, feed.values()))
    names = {"input_names": list(feed), "output_names": outputs, "dynamic_axes": dynamic}
    torch.onnx.export(module.eval(), arguments, path, opset_version=17, dynamo=False, **names)


@torch.no_grad()
def initialise(module, sample):
    """Random weights, scaled so that activations neither vanish nor explode on `sample`."""
    module.eval()
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.6, 1.2)
            layer.bias.normal_(0.5, 0.3)
            layer.train().momentum = 1.0
    module(torch.from_numpy(sample))
    module.eval()


def safe_threshold(scores, fewest, most):
    """One that so many scores pass, and that rounding cannot move any score across."""
    candidates = -np.sort(-scores, axis=None)[fewest - 1 : most + 1]
    widest = np.diff(candidates).argmin()
    return float(candidates[widest : widest + 2].mean())
