"""`castiron inspect`."""

import sys
from pathlib import Path
from typing import Any

import click

from castiron.api.variants import Variants
from castiron.base.artifact import Placeholder, Variant
from castiron.base.dtypes import name_of
from castiron.cli import options, terminal
from castiron.runtime.feeds import check_feed
from castiron.tools import tensor_files


@click.command()
@options.model_argument
@options.init_net_option
@options.variant_options
@click.option(
    "--stage",
    type=click.Choice(["imported", "optimised", "scheduled", "llvm", "assembly"]),
    help="Print the model as it is after a stage.",
)
@click.option("--dot", is_flag=True, help="Print the graph in Graphviz's language.")
@options.feed_options
@options.json_option
def inspect(
    model: str,
    init_net: str | None,
    variant: Variant,
    stage: Any,
    dot: bool,
    inputs_file: Path | None,
    named_files: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show the inputs, outputs and operators of MODEL. The status is 1 if any is unsupported."""
    from castiron.frontends.formats import read_model
    from castiron.tools.inspection import at_stage

    if as_json and (stage or dot):
        raise click.UsageError("--stage and --dot have no JSON form")
    if dot and stage in ("llvm", "assembly"):
        raise click.UsageError(f"--dot draws graphs, and the stage {stage} is code")
    source = options.source_of(model, init_net)
    if stage or dot:
        if inputs_file or named_files:
            variants = Variants(source, variant, cached=True)
            feed = tensor_files.read_feed(variants.signature.inputs, inputs_file, named_files)
            variant, _ = variants.for_feed(check_feed(variants.signature, feed))
        with terminal.progress("Compiling"):
            text = at_stage(source, variant, stage or "optimised", drawing=dot)
        click.echo(text)
        return
    read = read_model(source, variant)
    sides = {"inputs": read.signature.inputs, "outputs": read.signature.outputs}
    opsets = {domain or "ai.onnx": version for domain, version in read.opsets.items()}
    operators = dict(read.survey.operators.most_common())
    unsupported = sorted(read.survey.unsupported)
    if as_json:
        described = {side: list(map(_described, each)) for side, each in sides.items()}
        rest = {"opsets": opsets, "operators": operators, "unsupported": unsupported}
        terminal.print_json(described | rest | {"metadata": read.signature.metadata})
    else:
        for side, placeholders in sides.items():
            terminal.print_table(
                [side, "type"], ([each.name, _type_text(each)] for each in placeholders)
            )
            click.echo()
        terminal.print_table(["operator", ">nodes"], operators.items())
        if opsets:
            click.echo(terminal.safe("opsets: " + ", ".join(f"{k} {v}" for k, v in opsets.items())))
        click.echo(terminal.safe(f"unsupported: {', '.join(unsupported) or 'none'}"))
    sys.exit(bool(unsupported))


def _described(placeholder: Placeholder) -> dict[str, object]:
    return {
        "name": placeholder.name,
        "dtype": name_of(placeholder.dtype),
        "shape": placeholder.shape,
        "containers": placeholder.containers,
    }


def _type_text(placeholder: Placeholder) -> str:
    shape = ["..."] if placeholder.shape is None else placeholder.shape
    sizes = ", ".join("?" if size is None else str(size) for size in shape)
    return " of ".join([*placeholder.containers, f"{name_of(placeholder.dtype)}[{sizes}]"])
