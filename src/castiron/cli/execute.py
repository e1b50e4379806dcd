"""`castiron exec`."""

import click


@click.command("exec")
def execute() -> None:
    """Not written yet."""
    raise NotImplementedError
