"""The `castiron` command."""

import sys

import click

from castiron.base.errors import Error
from castiron.cli import examine, measure, run


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="castiron")
def commands() -> None:
    """Compile ONNX models to native code, and run them."""


for _command in (run.run, measure.bench, measure.profile, examine.inspect, examine.show_cache):
    commands.add_command(_command)


def main() -> None:
    try:
        commands(prog_name="castiron")
    except Error as error:
        click.echo(f"castiron: {error}", err=True)
        sys.exit(1)
