"""`castiron bench` and `castiron profile`."""

import importlib.util
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from castiron.base.artifact import Variant
from castiron.base.errors import InputError, RunError
from castiron.base.source import Caffe2Source, Source
from castiron.cli import options, terminal
from castiron.tools import output_files
from castiron.tools.engines import PATIENCE, PEERS

if TYPE_CHECKING:
    from castiron.tools.profiling import KernelTime

_seconds_option = click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=2.0,
    show_default=True,
    help="How long to time for.",
)


def _peers(against: str | None, source: Source) -> list[str]:
    if isinstance(source, Caffe2Source):
        if against:
            raise InputError("--against needs an ONNX model, since no peer reads Caffe2")
        return []
    installed = [name for name in PEERS if importlib.util.find_spec(name)]
    if against is None:
        return installed
    asked = [name.strip() for name in against.split(",") if name.strip()]
    for name in asked:
        if name not in PEERS:
            raise InputError(f"--against takes {' and '.join(PEERS)}, not {name!r}")
        if name not in installed:
            raise InputError(f"{name} is not installed")
    return asked


@click.command()
@options.model_argument
@options.init_net_option
@options.variant_options
@options.feed_options
@click.option("--against", metavar="PEERS", help=f"Of {','.join(PEERS)}. Default: those installed.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 24 * 3600),
    default=PATIENCE,
    show_default=True,
    metavar="SECONDS",
    help="Give up on a peer that is silent for so long.",
)
@_seconds_option
@options.threads_option
@options.json_option
def bench(
    model: str,
    init_net: str | None,
    variant: Variant,
    inputs_file: Path | None,
    named_files: tuple[str, ...],
    against: str | None,
    timeout: float,
    seconds: float,
    threads: int | None,
    as_json: bool,
) -> None:
    """Time MODEL, beside other engines. Inputs that are not given are made up."""
    from castiron.tools.timing import distance, time_engines

    source = options.source_of(model, init_net)
    peers, rounds = _peers(against, source), 7
    compiled, feed = options.load(source, variant, threads, inputs_file, named_files, make_up=True)
    compiled.run(feed)
    with terminal.progress("Timing"):
        timings = time_engines(
            source,
            feed,
            peers,
            variants=[variant],
            threads=compiled.threads,
            rounds=rounds,
            seconds=seconds / rounds,
            patience=timeout,
        )
    ours = timings[0]
    if ours.failure:
        raise RunError(ours.failure)
    report = {
        each.engine: {"failure": each.failure}
        if each.failure
        else {
            "milliseconds": each.seconds * 1e3,
            "ratio": each.seconds / ours.seconds,
            "distance": distance(ours.outputs, each.outputs),
        }
        for each in timings
    }
    shapes = {name: list(value.shape) for name, value in feed.items()}
    if as_json:
        terminal.print_json({"threads": compiled.threads, "inputs": shapes, "engines": report})
        return
    inputs = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    click.echo(terminal.safe(f"{compiled.threads} threads; {inputs}"))
    formats = {
        "milliseconds": "{:.4g}",
        "ratio": "{:.2f}x",
        "distance": "{:.1e}",
        "failure": "failed: {:.200}",
    }
    rows = (
        [name, *(form.format(x[key]) if key in x else "" for key, form in formats.items())]
        for name, x in report.items()
    )
    terminal.print_table(["engine", ">ms", ">our speed-up", ">outputs differ by", ""], rows)


@click.command()
@options.model_argument
@options.init_net_option
@options.variant_options
@options.feed_options
@click.option(
    "--top",
    type=click.IntRange(0),
    default=30,
    show_default=True,
    help="Kernels to list; 0 for all, in order.",
)
@click.option(
    "--trace", type=click.Path(path_type=Path), metavar="FILE", help="Write a Chrome trace."
)
@_seconds_option
@options.threads_option
@options.json_option
def profile(
    model: str,
    init_net: str | None,
    variant: Variant,
    inputs_file: Path | None,
    named_files: tuple[str, ...],
    top: int,
    trace: Path | None,
    seconds: float,
    threads: int | None,
    as_json: bool,
) -> None:
    """Time each kernel of MODEL, beside its roofline. Inputs that are not given are made up."""
    from castiron.tools import profiling

    source = options.source_of(model, init_net)
    compiled, feed = options.load(source, variant, threads, inputs_file, named_files, make_up=True)
    with terminal.progress("Profiling"):
        kernels, total = profiling.profile(source, variant, feed, compiled.threads, seconds)
    if trace:
        with output_files.replacing(trace) as file:
            file.write(json.dumps(profiling.chrome_trace(kernels)).encode())
    least = sum(each.roofline_seconds for each in kernels)
    if as_json:
        terminal.print_json(
            {"seconds": total, "roofline_seconds": least, "kernels": list(map(vars, kernels))}
        )
        return
    click.echo(f"{total * 1e3:.4g} ms a run; {len(kernels)} kernels; roofline {least * 1e3:.4g} ms")
    shown = sorted(kernels, key=lambda each: -each.seconds)[:top] if top else kernels
    headings = [">us", ">roofline", ">share", ">calls", ">GFLOP/s", ">GB/s", "kernel", "nodes"]
    terminal.print_table(headings, (_profile_row(each, total) for each in shown))


def _profile_row(time: "KernelTime", total_seconds: float) -> list[str]:
    nanoseconds = max(time.seconds * 1e9, 1e-3)
    return [
        f"{time.seconds * 1e6:.1f}",
        f"{time.roofline_seconds * 1e6:.1f}",
        f"{time.seconds / total_seconds:.1%}",
        f"{time.calls:.0f}",
        f"{time.flops / nanoseconds:.0f}",
        f"{time.bytes / nanoseconds:.0f}",
        time.kernel,
        ", ".join(re.sub("^node (for )?", "", node) for node in time.nodes)[:100],
    ]
