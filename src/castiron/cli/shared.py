"""Options and ways of printing that several commands have."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import click

from castiron.api.model import Model, compile
from castiron.base.dtypes import Array
from castiron.base.limits import MAX_THREADS
from castiron.tools import tensor_files

Command = TypeVar("Command", bound=Callable[..., Any])

model_argument = click.argument("model")
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    help="Default: all the cores that may be used.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Report in JSON.")


def feed_options(command: Command) -> Command:
    one = click.option(
        "--input",
        "named",
        multiple=True,
        metavar="NAME=FILE",
        help="One input, from .npy, .npz or an ONNX .pb tensor.",
    )
    several = click.option(
        "--inputs",
        "bundle",
        type=click.Path(path_type=Path),
        metavar="IN.npz",
        help="Inputs under their names.",
    )
    return several(one(command))


def progress(message: str) -> AbstractContextManager[object]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(message)


def load(
    path: str,
    threads: int | None,
    bundle: Path | None,
    named: Sequence[str],
    *,
    make_up: bool = False,
) -> tuple[Model, dict[str, Array]]:
    with progress("Compiling"):
        model = compile(path, threads=threads)
    feed = tensor_files.read_feed(model.inputs, bundle, named)
    missing = [each for each in model.inputs if make_up and each.name not in feed]
    return model, feed | tensor_files.make_up_feed(missing)


def safe(text: object) -> str:
    """A model's names must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" is for a column of numbers."""
    lines = [[heading.lstrip(">") for heading in headings], *([*map(safe, row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligners = [str.rjust if heading.startswith(">") else str.ljust for heading in headings]
    for line in lines:
        cells = zip(aligners, line, widths, strict=True)
        click.echo("  ".join(align(cell, width) for align, cell, width in cells).rstrip())


def print_json(report: object) -> None:
    def strict(thing: Any) -> Any:
        """JSON has no NaN and no infinity."""
        if isinstance(thing, dict):
            return {key: strict(value) for key, value in thing.items()}
        if isinstance(thing, list | tuple):
            return list(map(strict, thing))
        return None if isinstance(thing, float) and not math.isfinite(thing) else thing

    click.echo(json.dumps(strict(report), indent=2))
