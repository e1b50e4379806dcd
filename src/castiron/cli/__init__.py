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
    show_cache,
    terminal,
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
        show_cache.show_cache,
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
        terminal.complain(error)
        sys.exit(1)
    except MemoryError as error:
        terminal.complain(f"out of memory. {error}".strip())
        sys.exit(1)
