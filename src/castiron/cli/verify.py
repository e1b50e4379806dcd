"""`castiron verify`."""

import importlib.util
import math
import sys
from pathlib import Path

import click

from castiron.api.model import open_source
from castiron.base.artifact import Variant
from castiron.base.errors import InputError
from castiron.base.source import FileSource
from castiron.cli import options, terminal


@click.command()
@options.model_argument
@options.variant_options
@options.feed_options
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="The relative L2 error that is allowed. Default: 1e-4, or 5e-3 with --precision fast.",
)
@options.threads_option
@options.json_option
def verify(
    model: str,
    variant: Variant,
    inputs_file: Path | None,
    named_files: tuple[str, ...],
    tolerance: float | None,
    threads: int | None,
    as_json: bool,
) -> None:
    """Compare MODEL with ONNX Runtime. If they differ, name the first node, with status 1."""
    from castiron.tools.verification import Verifier

    if not isinstance(source := open_source(model), FileSource):
        raise InputError("verify needs an ONNX model, since ONNX Runtime does not read Caffe2")
    if not importlib.util.find_spec("onnxruntime"):
        raise InputError("verify needs ONNX Runtime: pip install onnxruntime")
    if tolerance is None:
        tolerance = 1e-4 if variant.precision == "full" else 5e-3
    compiled, feed = options.load(source, variant, threads, inputs_file, named_files, make_up=True)
    with terminal.progress("Comparing"):
        verifier = Verifier(source, variant, feed, compiled.threads)
        distances = verifier.distances()
        differs = max(distances.values(), default=0) > tolerance
        first = verifier.first_divergence(tolerance) if differs else None
    if as_json:
        terminal.print_json({"outputs": distances, "first": first and vars(first)})
    else:
        terminal.print_table(
            ["output", ">differs by"], ([k, f"{x:.1e}"] for k, x in distances.items())
        )
        verdict = f"They agree within {tolerance:g}."
        if first:
            amount = "in its shape, its integers or where it is finite"
            if math.isfinite(first.distance):
                amount = f"by {first.distance:.1e}"
            verdict = f"They part at {first.node}: {first.tensor!r} differs {amount}."
        click.echo(terminal.safe(verdict))
    sys.exit(differs)
