"""`castiron bench` and `castiron profile`."""

import importlib.util
import json
from pathlib import Path

import click

from castiron.base.artifact import Variant
from castiron.base.errors import InputError, RunError
from castiron.base.source import Caffe2Source, Source
from castiron.cli import shared
from castiron.tools import tensor_files
from castiron.tools.engines import PEERS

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
    asked = (
        installed
        if against is None
        else [name.strip() for name in against.split(",") if name.strip()]
    )
    for name in asked:
        if name not in installed:
            raise InputError(
                f"{name} is not installed"
                if name in PEERS
                else f"--against takes {' and '.join(PEERS)}, not {name!r}"
            )
    return asked


@click.command()
@shared.model_argument
@shared.init_net_option
@shared.variant_options
@shared.feed_options
@click.option("--against", metavar="PEERS", help=f"Of {','.join(PEERS)}. Default: those installed.")
@_seconds_option
@shared.threads_option
@shared.json_option
def bench(
    model: str,
    init_net: str | None,
    variant: Variant,
    bundle: Path | None,
    named: tuple[str, ...],
    against: str | None,
    seconds: float,
    threads: int | None,
    as_json: bool,
) -> None:
    """Time MODEL, beside other engines. Inputs that are not given are made up."""
    from castiron.tools.timing import distance, time_engines

    source = shared.source_of(model, init_net)
    peers, rounds = _peers(against, source), 7
    compiled, feed = shared.load(source, variant, threads, bundle, named, make_up=True)
    compiled.run(feed)
    with shared.progress("Timing"):
        timings = time_engines(
            source,
            feed,
            peers,
            variant=variant,
            threads=compiled.threads,
            rounds=rounds,
            seconds=seconds / rounds,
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
        shared.print_json({"threads": compiled.threads, "inputs": shapes, "engines": report})
        return
    click.echo(
        shared.safe(
            f"{compiled.threads} threads; " + ", ".join(f"{k} {v}" for k, v in shapes.items())
        )
    )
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
    shared.print_table(["engine", ">ms", ">our speed-up", ">outputs differ by", ""], rows)


@click.command()
@shared.model_argument
@shared.init_net_option
@shared.variant_options
@shared.feed_options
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
@shared.threads_option
@shared.json_option
def profile(
    model: str,
    init_net: str | None,
    variant: Variant,
    bundle: Path | None,
    named: tuple[str, ...],
    top: int,
    trace: Path | None,
    seconds: float,
    threads: int | None,
    as_json: bool,
) -> None:
    """Time each kernel of MODEL, beside its roofline. Inputs that are not given are made up."""
    from castiron.tools import profiling

    source = shared.source_of(model, init_net)
    compiled, feed = shared.load(source, variant, threads, bundle, named, make_up=True)
    with shared.progress("Profiling"):
        kernels, total = profiling.profile(source, variant, feed, compiled.threads, seconds)
    if trace:
        with tensor_files.replacing(trace) as file:
            file.write(json.dumps(profiling.chrome_trace(kernels)).encode())
    least = sum(each.roofline_seconds for each in kernels)
    if as_json:
        shared.print_json(
            {"seconds": total, "roofline_seconds": least, "kernels": list(map(vars, kernels))}
        )
        return
    click.echo(f"{total * 1e3:.4g} ms a run; {len(kernels)} kernels; roofline {least * 1e3:.4g} ms")
    rows = (
        [
            f"{x.seconds * 1e6:.1f}",
            f"{x.roofline_seconds * 1e6:.1f}",
            f"{x.seconds / total:.1%}",
            f"{x.calls:.0f}",
        ]
        + [f"{amount / max(x.seconds, 1e-12) / 1e9:.0f}" for amount in (x.flops, x.bytes)]
        + [x.kernel, ", ".join(node.removeprefix("node ") for node in x.nodes)[:100]]
        for x in (sorted(kernels, key=lambda each: -each.seconds)[:top] if top else kernels)
    )
    shared.print_table(
        [">us", ">roofline", ">share", ">calls", ">GFLOP/s", ">GB/s", "kernel", "nodes"], rows
    )
