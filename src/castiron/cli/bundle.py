"""`castiron bundle`."""

from collections.abc import Sequence
from pathlib import Path

import click

from castiron.api.model import open_source
from castiron.base.artifact import Variant
from castiron.base.cpu import chosen_cpu
from castiron.base.errors import InputError
from castiron.cli import shared, targets


@click.command("bundle")
@shared.model_argument
@click.option("-o", "folder", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("--name", help="Starts the names of files and functions. Default: the model file's.")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=1,3,224,224",
    help="Pin an input. A ? leaves a size dynamic.",
)
@click.option(
    "--value",
    "values",
    multiple=True,
    metavar="NAME=0,2",
    help="Fix an input that a rank depends on, such as a list of axes.",
)
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="NAME",
    help="Return this tensor in place of the model's outputs.",
)
@targets.target_option
@targets.cpu_option()
@click.option("--shared", "link", is_flag=True, help="Also link a shared library, with $CC or cc.")
@shared.json_option
def bundle(
    model: str,
    folder: Path,
    name: str | None,
    shapes: Sequence[str],
    values: Sequence[str],
    outputs: Sequence[str],
    triple: str | None,
    cpu_name: str | None,
    link: bool,
    as_json: bool,
) -> None:
    """Compile MODEL to an object file and a header, for C programs."""
    from castiron.bundles.compiling import compile_bundle
    from castiron.bundles.files import write_bundle
    from castiron.bundles.names import default_name

    cpu, source = chosen_cpu(cpu_name, triple), open_source(model)
    pins = tuple(sorted(_named_numbers("--shape", shapes).items()))
    variant = Variant(pins, tuple(dict.fromkeys(outputs)) or None)
    name = default_name(Path(model).stem) if name is None else name
    with shared.progress("Compiling"):
        made, code = compile_bundle(source, name, variant, cpu, _named_numbers("--value", values))
        files = [str(path) for path in write_bundle(made, code, folder, shared=link)]
    if as_json:
        report = {"name": name, "target": cpu.triple, "cpu": cpu.name, "files": files}
        shared.print_json(report | {"static": made.regions is not None})
    else:
        click.echo("\n".join(map(shared.safe, files)))


def _named_numbers(flag: str, texts: Sequence[str]) -> dict[str, tuple[int | None, ...]]:
    found = {}
    for text in texts:
        name, _, listed = text.rpartition("=")
        words = [word.strip() for word in listed.split(",")] if listed.strip() else []
        try:
            numbers = tuple(None if (flag, x) == ("--shape", "?") else int(x) for x in words)
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"{flag} takes a name and whole numbers, as in x=1,3, not {text!r}")
        if name in found:
            raise InputError(f"{flag} names {name!r} twice")
        found[name] = numbers
    return found
