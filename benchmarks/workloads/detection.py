import itertools

import numpy as np
import onnx
import torch
from torch import nn

from benchmarks.workloads import making, samples

_CLASSES = 91
_SELECTION = """
select (float[1917, 4] boxes, float[1917, 91] scores)
=> (float[n, 4] best_boxes, float[n] best_scores, int64[n] labels)
<int64 classes = {90}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
 int64[1] all = {-1}, int64[1] keep = {100}, int64[1] width = {91},
 int64[1] far = {999999}, float[1] iou = {0.6}, int64[2] front = {0, 1}> {
    flat = Reshape(scores, all)
    class_scores, class_boxes = Loop(classes, "") <body = each (int64 class, bool go)
    => (bool on, float[100] padded_scores, int64[100] padded_boxes) {
        on = Identity(go)
        start = Add(class, one)
        own = Slice(flat, start, far, zero, width)
        passes = Greater(own, threshold)
        places = NonZero(passes)
        likely = Squeeze(places, zero)
        likely_boxes = Gather(boxes, likely)
        likely_scores = Gather(own, likely)
        box_batch = Unsqueeze(likely_boxes, zero)
        score_batch = Unsqueeze(likely_scores, front)
        triples = NonMaxSuppression(box_batch, score_batch, keep, iou)
        column = Gather<axis = 1>(triples, two)
        kept = Squeeze(column, one)
        kept_scores = Gather(likely_scores, kept)
        kept_boxes = Gather(likely, kept)
        count = Shape(kept)
        room = Sub(keep, count)
        pads = Concat<axis = 0>(zero, room)
        padded_scores = Pad(kept_scores, pads)
        padded_boxes = Pad(kept_boxes, pads)
    }>
    all_scores = Reshape(class_scores, all)
    all_boxes = Reshape(class_boxes, all)
    top_scores, top = TopK(all_scores, keep)
    found = Greater(top_scores, threshold)
    best_scores = Compress(top_scores, found)
    best = Compress(top, found)
    anchors = Gather(all_boxes, best)
    best_boxes = Gather(boxes, anchors)
    rows = Div(best, keep)
    labels = Add(rows, one)
}
"""


def _unit(inputs, outputs, taps=1, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU6()]


def _separable(*steps):
    """Each step is (inputs, outputs, stride)."""
    return [x for a, b, stride in steps for x in (*_unit(a, a, 3, stride, a), *_unit(a, b))]


class _Detector(nn.Module):
    """SSD on MobileNetV1, from a 300x300 photo to 1917 boxes and their scores."""

    def __init__(self):
        super().__init__()
        early = (
            (32, 64, 1),
            (64, 128, 2),
            (128, 128, 1),
            (128, 256, 2),
            (256, 256, 1),
            (256, 512, 2),
        )
        widths, counts = (512, 1024, 512, 256, 256, 128), (3, 6, 6, 6, 6, 6)
        stages = [
            _unit(3, 32, 3, 2) + _separable(*early, *[(512, 512, 1)] * 5),
            _separable((512, 1024, 2), (1024, 1024, 1)),
            *(_unit(a, b // 2) + _unit(b // 2, b, 3, 2) for a, b in itertools.pairwise(widths[1:])),
        ]
        self.stages = nn.ModuleList(nn.Sequential(*stage) for stage in stages)
        self.heads = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(width, count * size, 1) for size in (4, _CLASSES))
            for width, count in zip(widths, counts, strict=True)
        )
        centres = [
            (y / cells, x / cells)
            for cells, count in zip((19, 10, 5, 3, 2, 1), counts, strict=True)
            for y, x, _ in np.ndindex(cells, cells, count)
        ]
        self.centres, self.sizes = torch.tensor(centres), torch.rand(len(centres), 2) / 2 + 0.1

    def forward(self, photo):
        x, levels = photo.float().permute(0, 3, 1, 2) / 127.5 - 1, []
        for stage, heads in zip(self.stages, self.heads, strict=True):
            x = stage(x)
            levels.append([head(x).permute(0, 2, 3, 1).flatten(1) for head in heads])
        shifts, logits = (
            torch.cat(parts, 1)[0].view(len(self.centres), -1)
            for parts in zip(*levels, strict=True)
        )
        middle = self.centres + shifts[:, :2] * self.sizes / 10
        reach = (shifts[:, 2:] / 5).exp() * self.sizes / 2
        return torch.cat([middle - reach, middle + reach], 1).clamp(0, 1), (logits - 5).sigmoid()


def ssd(path):
    """With random weights, and a Loop that suppresses the boxes of each class."""
    network, photos = _Detector(), samples.photos(300, 300)
    making.initialise(network, photos)
    making.export(network, path, feed := {"photo": photos[1:2]}, ["boxes", "scores"])
    threshold = making.safe_threshold(making.reference(path, feed)[1][:, 1:], 1500, 2000)
    model, selection = onnx.load(path), onnx.parser.parse_graph(_SELECTION)
    selection.initializer.append(onnx.numpy_helper.from_array(np.float32(threshold), "threshold"))
    selection.ClearField("input")
    model.graph.ClearField("output")
    model.graph.MergeFrom(selection)
    onnx.save(model, path)
    return [feed]
