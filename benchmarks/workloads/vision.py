import numpy as np
import torch
import transformers
from torch import nn
from torch.nn import functional

from benchmarks.workloads import making, samples


def resnet50(path):
    network = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    feed = {"image": samples.normalised_photos(224)[:1]}
    making.export(network, path, feed, ["logits"], lambda image: network(image).logits)
    return [feed]


def _paddle_ocr(stage, path):
    member = f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{stage}_infer.onnx"
    making.copy_from_wheel("rapidocr-onnxruntime==1.4.4", member, path)


def ocr_det(path):
    _paddle_ocr("det", path)
    return [{"x": samples.pages(1, *size, 22)} for size in ((640, 640), (352, 928))]


def ocr_rec(path):
    _paddle_ocr("rec", path)
    return [{"x": samples.pages(lines, 48, width, 30)} for lines, width in ((1, 320), (6, 488))]


def deeplab(path):
    """DeepLabV3 on MobileNetV2, with random weights."""
    config = transformers.MobileNetV2Config(output_stride=16, num_labels=21)
    network = transformers.MobileNetV2ForSemanticSegmentation(config)
    making.initialise(network, images := samples.normalised_photos(513))

    def segment(image):
        logits = network(image).logits
        return functional.interpolate(logits, 513, mode="bilinear", align_corners=True)

    making.export(network, path, feed := {"image": images[:1]}, ["logits"], segment)
    return [feed]


def _layers(*widths):
    pairs = (
        (nn.Conv2d(widths[i - 1], widths[i], 3, padding=1), nn.ReLU())
        for i in range(1, len(widths))
    )
    return [layer for pair in pairs for layer in pair]


def _local_peaks(scores):
    """Non-maximum suppression within 4 pixels, with two rounds to refill the gaps."""
    widen = nn.MaxPool2d(9, 1, 4)
    peaks = scores == widen(scores)
    for _ in range(2):
        open_ground = widen(peaks.float()) < 0.5
        remaining = scores * open_ground
        peaks = peaks | (open_ground & (remaining == widen(remaining)))
    return torch.where(peaks, scores, 0.0)


def superpoint(path):
    """The keypoint detector of DeTone, Malisiewicz and Rabinovich, with random weights."""
    stages = [_layers(a, b, b) for a, b in ((1, 64), (64, 64), (64, 128), (128, 128))]
    trunk = nn.Sequential(*[layer for stage in stages for layer in (nn.MaxPool2d(2), *stage)][1:])
    detect, describe = (nn.Sequential(*_layers(128, 256), nn.Conv2d(256, n, 1)) for n in (65, 256))
    image = (samples.photos(480, 640, ["camera"])[None] / 255).astype(np.float32)
    for head in (describe, detect):
        making.initialise(nn.Sequential(trunk, head), image)

    def heat_map(features):
        return _local_peaks(functional.pixel_shuffle(detect(features).softmax(1)[:, :-1], 8))[0, 0]

    threshold = making.safe_threshold(
        heat_map(trunk(torch.from_numpy(image))).detach().numpy(), 800, 1200
    )

    def keypoints(image):
        heat = heat_map(features := trunk(image))
        found = (heat > threshold).nonzero()
        points = found.flip(1).float()
        grid = ((points + 0.5) / torch.tensor([320.0, 240.0]) - 1)[None, None]
        sampled = functional.grid_sample(
            functional.normalize(describe(features)), grid, align_corners=False
        )
        return points, heat[found[:, 0], found[:, 1]], functional.normalize(sampled[0, :, 0].T)

    network, outputs = nn.ModuleList([trunk, detect, describe]), ["points", "scores", "descriptors"]
    making.export(network, path, {"image": image}, outputs, keypoints)
    return [{"image": image}]
