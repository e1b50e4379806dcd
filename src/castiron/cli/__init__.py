"""The `castiron` command."""

import sys

import click

from castiron.base.errors import Error
from castiron.cli import (
    bundle,
    classify,
    examine,
    execute,
    measure,
    onnxifi,
    precompile,
    run,
    translate,
    verify,
)


@click.group(
    commands=[
        run.run,
        classify.classify,
        translate.translate,
        measure.bench,
        measure.profile,
        verify.verify,
        examine.inspect,
        examine.show_cache,
        precompile.precompile,
        bundle.bundle,
        onnxifi.onnxifi,
        execute.execute,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="castiron")
def commands() -> None:
    """Compile ONNX and Caffe2 models to native code, and run them."""


def main() -> None:
    try:
        commands(prog_name="castiron")
    except Error as error:
        click.echo(f"castiron: {error}", err=True)
        sys.exit(1)
