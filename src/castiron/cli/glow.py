"""What the commands that imitate Glow's tools share."""

import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import click

from castiron.api import hub
from castiron.api.model import open_source
from castiron.base.source import Source
from castiron.cli import options


def command(function: Callable[..., None]) -> click.Command:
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
    # There is only one backend.
    backend_option = click.option("--backend", hidden=True, expose_value=False)
    function = backend_option(options.threads_option(options.json_option(function)))
    function = model_option(options.variant_options(function))
    settings = {"token_normalize_func": lambda flag: flag.replace("_", "-")}
    return click.command(context_settings=settings)(function)


def source_of(paths: Sequence[str], *companions: str) -> Source:
    """`companions` are files to fetch along with a model from the Hub."""
    source = open_source(paths[0] if len(paths) == 1 else paths)
    if isinstance(source, hub.HubSource):
        source.fetch_companions(companions)
    return source


def exit_with_count(failures: int) -> NoReturn:
    sys.exit(min(failures, 255))  # A status has 8 bits, and 256 would pass for success.
