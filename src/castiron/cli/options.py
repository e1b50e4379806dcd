"""Options that several commands have, and the model and feed that they name."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from castiron.api.model import Model, open_source
from castiron.base.artifact import Precision, Variant
from castiron.base.dtypes import Array
from castiron.base.errors import Error, InputError, listed
from castiron.base.limits import MAX_THREADS
from castiron.base.source import Source
from castiron.cli import model_input, terminal
from castiron.tools import tensor_files
from castiron.tools.made_up import make_up_feed

Command = TypeVar("Command", bound=Callable[..., Any])

model_argument = click.argument("model")
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    help="Default: all the cores that may be used.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Report in JSON.")

init_net_option = click.option(
    "--init-net", metavar="FILE", help="MODEL is a Caffe2 predict net, and this is its init net."
)


def variant_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `Variant`, as its parameter `variant`."""

    @click.option(
        "--model-input",
        "--model-input-name",
        "variant",
        multiple=True,
        metavar="NAME,TYPE,[D,..]",
        callback=lambda _context, _option, given: model_input.parse(given),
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


def feed_options(command: Command) -> Command:
    """It passes `inputs_file` and `named_files`, for `load`."""
    one = click.option(
        "--input",
        "named_files",
        multiple=True,
        metavar="NAME=FILE",
        help="One input, from .npy, .npz or an ONNX .pb tensor.",
    )
    several = click.option(
        "--inputs",
        "inputs_file",
        type=click.Path(path_type=Path),
        metavar="IN.npz",
        help="Inputs under their names.",
    )
    return several(one(command))


def source_of(model: str, init_net: str | None) -> Source:
    return open_source(model if init_net is None else (model, init_net))


def load(
    source: Source,
    variant: Variant,
    threads: int | None,
    inputs_file: Path | None,
    named_files: Sequence[str],
    *,
    make_up: bool = False,
) -> tuple[Model, dict[str, Array]]:
    with terminal.progress("Compiling"):
        model = Model(source, variant, threads, cache=True)
    feed = tensor_files.read_feed(model.inputs, inputs_file, named_files)
    if not make_up:
        return model, feed
    missing = [each for each in model.inputs if each.name not in feed]
    if feed or variant.shapes:  # The model can tell whether it needs those that have no shape.
        missing = [each for each in missing if each.shape is not None]
    feed |= make_up_feed(missing)
    if missing:
        try:
            model.run(feed)
        except Error as error:
            names = listed([each.name for each in missing])
            raise InputError(f"{error}\n  {names} had made-up values; give --inputs") from None
    return model, feed
