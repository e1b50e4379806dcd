"""`castiron onnxifi`."""

import click


@click.command("onnxifi")
def onnxifi() -> None:
    """Not written yet."""
    raise NotImplementedError
