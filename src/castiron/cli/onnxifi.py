"""`castiron onnxifi`."""

from pathlib import Path

import click


@click.command("onnxifi")
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The folder for the library.",
)
def onnxifi(folder: Path) -> None:
    """Build libonnxifi-castiron.so, an ONNXIFI 1.0 backend."""
    from castiron.onnxifi.library import build

    click.echo(build(folder))
