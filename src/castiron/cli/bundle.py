"""`castiron bundle`."""

import click


@click.command("bundle")
def bundle() -> None:
    """Not written yet."""
    raise NotImplementedError
