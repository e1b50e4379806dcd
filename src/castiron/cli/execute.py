"""`castiron exec`."""

import os
import signal

import click

from castiron.base.errors import Error
from castiron.cli.terminal import safe


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("-v", "--verbose", is_flag=True, help="Name each model that castiron takes over.")
@click.argument("command", nargs=-1, required=True)
def execute(verbose: bool, command: tuple[str, ...]) -> None:
    """Run COMMAND with castiron in ONNX Runtime's place."""
    from castiron.ort import install
    from castiron.ort.session import VERBOSE_VARIABLE

    install()
    if verbose:
        os.environ[VERBOSE_VARIABLE] = "1"
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):  # The command would inherit that.
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise Error(f"cannot run {safe(command[0])!r}: {reason}") from None
