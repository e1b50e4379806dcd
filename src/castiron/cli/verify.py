"""`castiron verify`."""

import importlib.util
import sys
from pathlib import Path

import click

from castiron.api.model import open_source
from castiron.base.artifact import Variant
from castiron.base.errors import InputError
from castiron.base.source import FileSource
from castiron.cli import shared


@click.command()
@shared.model_argument
@shared.variant_options
@shared.feed_options
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="The relative L2 error that is allowed. Default: 1e-4, or 5e-3 with --precision fast.",
)
@shared.threads_option
@shared.json_option
def verify(
    model: str,
    variant: Variant,
    bundle: Path | None,
    named: tuple[str, ...],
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
    compiled, feed = shared.load(source, variant, threads, bundle, named, make_up=True)
    with shared.progress("Comparing"):
        verifier = Verifier(source, variant, feed, compiled.threads)
        distances = verifier.distances()
        differs = max(distances.values(), default=0) > tolerance
        first = verifier.first_divergence(tolerance) if differs else None
    if as_json:
        shared.print_json({"outputs": distances, "first": first and vars(first)})
    else:
        shared.print_table(
            ["output", ">differs by"], ([k, f"{x:.1e}"] for k, x in distances.items())
        )
        verdict = f"They agree within {tolerance:g}."
        if first:
            verdict = (
                f"They part at {first.node}: {first.tensor!r} differs by {first.distance:.1e}."
            )
        click.echo(shared.safe(verdict))
    sys.exit(differs)
