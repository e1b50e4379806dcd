"""`castiron translate`."""

import click


@click.command("translate")
def translate() -> None:
    """Not written yet."""
    raise NotImplementedError
