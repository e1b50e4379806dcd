"""`castiron classify`."""

import click


@click.command("classify")
def classify() -> None:
    """Not written yet."""
    raise NotImplementedError
