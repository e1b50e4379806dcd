"""`castiron bundle`."""

from collections.abc import Sequence
from pathlib import Path

import click

from castiron.base.artifact import Variant
from castiron.base.cpu import chosen_cpu
from castiron.cli import options, targets, terminal


@click.command("bundle")
@options.model_argument
@click.option("-o", "folder", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("--name", help="Starts the names of files and functions. Default: the model file's.")
@options.init_net_option
@options.variant_options
@targets.pinning_options
@click.option(
    "--value",
    "values",
    multiple=True,
    metavar="NAME=0,2",
    help="Fix an input that a rank depends on, such as a list of axes.",
)
@targets.target_option
@targets.cpu_option()
@click.option("--shared", "link", is_flag=True, help="Also link a shared library, with $CC or cc.")
@options.json_option
def bundle(
    model: str,
    folder: Path,
    name: str | None,
    init_net: str | None,
    variant: Variant,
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

    cpu, source = chosen_cpu(cpu_name, triple), options.source_of(model, init_net)
    variant = targets.pinned(variant, shapes, outputs)
    name = default_name(Path(model).stem) if name is None else name
    with terminal.progress("Compiling"):
        made, code = compile_bundle(
            source, name, variant, cpu, targets.named_numbers("--value", values)
        )
        files = [str(path) for path in write_bundle(made, code, folder, shared=link)]
    if as_json:
        report = {"name": name, "target": cpu.triple, "cpu": cpu.name, "files": files}
        terminal.print_json(report | {"static": made.regions is not None})
    else:
        click.echo("\n".join(map(terminal.safe, files)))
