"""`castiron cache`."""

import click

from castiron.base.errors import Error
from castiron.cli import options, terminal
from castiron.runtime import cache


@click.command("cache")
@click.option("--clear", is_flag=True, help="Delete every entry.")
@options.json_option
def show_cache(clear: bool, as_json: bool) -> None:
    """Show or clear the cache of compiled models."""
    try:
        for path in cache.files() if clear else ():
            path.unlink(missing_ok=True)
        sizes = [path.stat().st_size for path in cache.files()]
    except OSError as error:
        raise Error(f"cannot change {error.filename}: {error.strerror}") from None
    if as_json:
        terminal.print_json(
            {"directory": str(cache.directory()), "entries": len(sizes), "bytes": sum(sizes)}
        )
    else:
        click.echo(f"{cache.directory()}: {len(sizes)} entries, {sum(sizes) / 1e6:.1f} MB")
