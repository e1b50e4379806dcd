"""Options and ways of printing that several commands have."""

import functools
import io
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

import click
import numpy as np

from castiron.api import hub
from castiron.api.model import Model, open_source
from castiron.base.artifact import Precision, Variant
from castiron.base.dtypes import Array
from castiron.base.errors import Error, InputError
from castiron.base.limits import MAX_THREADS
from castiron.base.source import Source
from castiron.tools import tensor_files

Command = TypeVar("Command", bound=Callable[..., Any])

model_argument = click.argument("model")
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    help="Default: all the cores that may be used.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Report in JSON.")


_PLAIN_TYPES = ("float16", "float32", "float64", "bool", "int8", "int16", "int32", "int64", "uint8")
_INPUT_TYPES = {
    "float": "float32",
    **{name: name for name in _PLAIN_TYPES},
    **{f"{name}q": name for name in ("int8", "int16", "int32", "uint8")},
}
_MODEL_INPUT = re.compile(
    r"(?P<name>[^,]+)(,(?P<type>\w+)(,(?P<scale>[^,\[]+),(?P<zero>-?\d+))?(,\[(?P<sizes>.*)\])?)?"
)


def _declared(_context: click.Context, _option: click.Parameter, given: Sequence[str]) -> Variant:
    shapes, dtypes, quantised = {}, {}, {}
    for entry in given:
        parts = _MODEL_INPUT.fullmatch(re.sub(r",\s+", ",", entry))
        if not parts:
            raise click.BadParameter(f"{entry!r} is not NAME,TYPE,[D,..]")
        name, type = parts["name"], parts["type"] or "float"
        if type not in _INPUT_TYPES:
            raise click.BadParameter(f"the type {type!r} is not one of {', '.join(_INPUT_TYPES)}")
        if type.endswith("q") != bool(parts["scale"]):
            raise click.BadParameter("a quantised type, and no other, takes SCALE,OFFSET")
        dtypes[name] = np.dtype(_INPUT_TYPES[type])
        try:
            if parts["sizes"] is not None:
                sizes = filter(None, map(str.strip, parts["sizes"].split(",")))
                shapes[name] = tuple(None if n in ("?", "-1") else int(n) for n in sizes)
            if parts["scale"]:
                quantised[name] = (name, float(parts["scale"]), int(parts["zero"]))
        except ValueError:
            raise click.BadParameter(
                f"{entry!r} has something else where a number belongs"
            ) from None
    return Variant(
        shapes=tuple(sorted(shapes.items())),
        dtypes=tuple(sorted(dtypes.items())),
        quantised=tuple(sorted(quantised.values())),
    )


def variant_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `Variant`, as its parameter `variant`."""

    @click.option(
        "--model-input",
        "--model-input-name",
        "variant",
        multiple=True,
        metavar="NAME,TYPE,[D,..]",
        callback=_declared,
        help="Declare an input, as in data,float,[1,3,224,224]. A size of ? stays dynamic.",
    )
    @click.option(
        "--precision",
        type=click.Choice(get_args(Precision)),
        default="full",
        help="With fast, products may be as rough as TF32.",
    )
    @functools.wraps(command)
    def with_variant(variant: Variant, precision: Precision, **others: object) -> None:
        command(variant=replace(variant, precision=precision), **others)

    return with_variant


init_net_option = click.option(
    "--init-net", metavar="FILE", help="MODEL is a Caffe2 predict net, and this is its init net."
)


def source_of(model: str, init_net: str | None) -> Source:
    return open_source(model if init_net is None else (model, init_net))


def glow_command(function: Callable[..., None]) -> click.Command:
    """A command with the options that all of Glow's tools have. Its flags once had underscores."""
    model_option = click.option(
        "--model",
        "-m",
        "paths",
        multiple=True,
        required=True,
        metavar="PATH",
        help="A model, or twice for a Caffe2 predict net and then its init net.",
    )
    backend_option = click.option(
        "--backend", hidden=True, expose_value=False
    )  # There is only one.
    function = model_option(variant_options(backend_option(threads_option(json_option(function)))))
    settings = {"token_normalize_func": lambda flag: flag.replace("_", "-")}
    return click.command(context_settings=settings)(function)


def glow_source(paths: Sequence[str], *companions: str) -> Source:
    """`companions` are files to fetch along with a model from the Hub."""
    source = open_source(paths[0] if len(paths) == 1 else paths)
    if isinstance(source, hub.HubSource):
        source.fetch_companions(companions)
    return source


def lines_typed(prompt: str) -> Iterator[str]:
    """The lines of standard input, up to an empty one. Only a terminal sees the prompt."""
    stream = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig")
    while True:
        if stream.isatty():
            click.echo(prompt, nl=False, err=True)
        try:
            line = stream.readline().strip()
        except UnicodeError:
            raise InputError("the standard input is not UTF-8") from None
        if not line:
            stream.detach()
            return
        yield line


def complain(error: Error) -> None:
    click.echo(f"castiron: {safe(error)}", err=True)


def exit_with_count(failures: int) -> NoReturn:
    sys.exit(min(failures, 255))  # A status has 8 bits, and 256 would pass for success.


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
    source: Source,
    variant: Variant,
    threads: int | None,
    bundle: Path | None,
    named: Sequence[str],
    *,
    make_up: bool = False,
) -> tuple[Model, dict[str, Array]]:
    with progress("Compiling"):
        model = Model(source, variant, threads, cache=True)
    feed = tensor_files.read_feed(model.inputs, bundle, named)
    missing = [each for each in model.inputs if make_up and each.name not in feed]
    if feed or variant.shapes:  # The model can tell whether it needs those that have no shape.
        missing = [each for each in missing if each.shape is not None]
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
