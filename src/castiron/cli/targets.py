"""Options that choose what to compile for. `base.cpu.chosen_cpu` takes their values."""

from collections.abc import Callable

import click

from castiron.cli.shared import Command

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
