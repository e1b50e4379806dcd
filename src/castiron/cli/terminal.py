"""What commands print, and what they read from whoever runs them."""

import io
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click

from castiron.base.errors import Error, InputError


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


def complain(error: Error | str) -> None:
    lines = str(error).split("\n")
    click.echo("castiron: " + "\n".join(map(safe, lines)), err=True)


def progress(message: str) -> AbstractContextManager[object]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(message)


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
