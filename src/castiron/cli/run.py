"""`castiron run`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from castiron.base.artifact import Variant
from castiron.base.dtypes import Array
from castiron.cli import options, terminal
from castiron.tools import tensor_files

_SHOWN = 8


@click.command()
@options.model_argument
@options.init_net_option
@options.variant_options
@options.feed_options
@click.option(
    "--output", type=click.Path(path_type=Path), metavar="OUT.npz", help="Save the outputs."
)
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop a run that takes longer.")
@options.threads_option
@options.json_option
def run(
    model: str,
    init_net: str | None,
    variant: Variant,
    inputs_file: Path | None,
    named_files: tuple[str, ...],
    output: Path | None,
    timeout: float | None,
    threads: int | None,
    as_json: bool,
) -> None:
    """Run MODEL once, and summarise or save its outputs."""
    source = options.source_of(model, init_net)
    compiled, feed = options.load(source, variant, threads, inputs_file, named_files)
    results = compiled.run(feed, timeout=timeout)
    if output:
        tensor_files.write_tensors(output, results)
    if output and not as_json:
        return
    summaries = {
        name: _summary(x) for each in results.items() for name, x in tensor_files.flattened(*each)
    }
    if as_json:
        terminal.print_json(summaries)
        return
    rows = []
    for name, x in summaries.items():
        figures = (_brief(x.get(key, "")) for key in ("min", "max", "mean"))
        first = " ".join(map(_brief, x["first"])) + " ..." * bool(np.prod(x["shape"]) > _SHOWN)
        rows.append([name, f"{x['dtype']}{x['shape']}", *figures, first])
    terminal.print_table(["output", "type", ">min", ">max", ">mean", "values"], rows)


def _brief(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _summary(array: Array) -> dict[str, Any]:
    text = array.dtype.kind == "U"
    summary: dict[str, Any] = {
        "dtype": "string" if text else array.dtype.name,
        "shape": list(array.shape),
    }
    values = array if text or array.dtype.kind in "iub" else array.real.astype(np.float64)
    if array.size and not text:
        with np.errstate(all="ignore"):
            summary |= {
                "min": values.min().item(),
                "max": values.max().item(),
                "mean": values.mean().item(),
            }
    return summary | {"first": values.reshape(-1)[:_SHOWN].tolist()}
