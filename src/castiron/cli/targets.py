"""Options of the commands that compile ahead of time. `base.cpu.chosen_cpu` takes the CPU's."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import click

from castiron.base.artifact import Variant
from castiron.base.errors import InputError
from castiron.cli.options import Command

target_option = click.option(
    "--target",
    "triple",
    metavar="TRIPLE",
    help="Such as aarch64-linux-gnu. Default: the CPU's architecture, on this machine's system.",
)


def cpu_option(*, multiple: bool = False) -> Callable[[Command], Command]:
    """It passes `cpu_name`, or `cpu_names` if it may be repeated."""
    return click.option(
        "--cpu",
        "cpu_names" if multiple else "cpu_name",
        multiple=multiple,
        metavar="NAME",
        help="Such as x86-64, x86-64-v3, znver4 or neoverse-n1. "
        "Default: this machine's, or with --target the baseline.",
    )


def pinning_options(command: Command) -> Command:
    """It passes `shapes` and `outputs`, for `pinned`."""
    shapes = click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="NAME=1,3,224,224",
        help="Pin an input. A ? leaves a size dynamic.",
    )
    outputs = click.option(
        "--output",
        "outputs",
        multiple=True,
        metavar="NAME",
        help="Return this tensor in place of the model's outputs.",
    )
    return shapes(outputs(command))


def pinned(variant: Variant, shapes: Sequence[str], outputs: Sequence[str]) -> Variant:
    pins = dict(variant.shapes) | named_numbers("--shape", shapes, may_be_dynamic=True)
    return replace(
        variant, shapes=tuple(sorted(pins.items())), outputs=tuple(dict.fromkeys(outputs)) or None
    )


def named_numbers(
    flag: str, texts: Sequence[str], *, may_be_dynamic: bool = False
) -> dict[str, tuple[int | None, ...]]:
    found = {}
    for text in texts:
        name, _, listed = text.rpartition("=")
        words = [word.strip() for word in listed.split(",")] if listed.strip() else []
        try:
            numbers = tuple(None if may_be_dynamic and x == "?" else int(x) for x in words)
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"{flag} takes a name and whole numbers, as in x=1,3, not {text!r}")
        if name in found:
            raise InputError(f"{flag} names {name!r} twice")
        found[name] = numbers
    return found
