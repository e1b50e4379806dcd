"""The table and the chart."""

import math
import statistics
from dataclasses import dataclass

from castiron.tools.timing import distance

TINY_OR_TREES = ("silero_vad", "forest")
HEADING = """\
| model | input | castiron, ms | ONNX Runtime, ms | OpenVINO, ms | ratio | error |
|---|---|--:|--:|--:|--:|--:|"""


def speed_up(ours, rival):
    """The median of the ratios within each round, which share the machine's mood."""
    return statistics.median(a / b for a, b in zip(rival.rounds, ours.rounds, strict=True))


@dataclass(frozen=True)
class Row:
    name: str
    size: str
    seconds: tuple[float, float, float]
    ratio: float
    error: float
    """From ONNX Runtime's outputs."""

    @staticmethod
    def of(name, feed, timings):
        ours, onnxruntime, *openvino = timings
        rival = min(timings[1:], key=lambda timing: timing.seconds)
        ratio = speed_up(ours, rival)
        largest = max((x for key, x in feed.items() if key != "state"), key=lambda x: x.size)
        seconds = ours.seconds, onnxruntime.seconds, min(each.seconds for each in openvino)
        error = distance(ours.outputs, onnxruntime.outputs)
        return Row(name, "x".join(map(str, largest.shape)), seconds, ratio, error)

    def __str__(self):
        times = (f"{x * 1e3:.3g}" if math.isfinite(x) else "fails" for x in self.seconds)
        cells = [self.name, self.size, *times, f"{self.ratio:.2f}", f"{self.error:.0e}"]
        return f"| {' | '.join(cells)} |"


def draw(rows, path):
    from matplotlib import figure, rc_context

    chart = figure.Figure((7, 0.25 * len(rows) + 1), layout="constrained")
    axes, rows = chart.subplots(), sorted(rows, key=lambda row: row.ratio)
    bars = axes.barh([f"{row.name} {row.size}" for row in rows], [row.ratio for row in rows])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="The faster peer's time over castiron's", xmargin=0.1, ymargin=0.01)
    with rc_context({"svg.fonttype": "none"}):
        chart.savefig(path)
