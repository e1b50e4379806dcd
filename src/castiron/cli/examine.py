"""`castiron inspect` and `castiron cache`."""

import sys
from pathlib import Path
from typing import Any

import click

from castiron.api.variants import Variants
from castiron.base.artifact import Placeholder, Variant
from castiron.base.dtypes import name_of
from castiron.base.errors import Error
from castiron.cli import shared
from castiron.runtime import cache
from castiron.runtime.feeds import check_feed
from castiron.tools import tensor_files


@click.command()
@shared.model_argument
@shared.init_net_option
@shared.variant_options
@click.option(
    "--stage",
    type=click.Choice(["imported", "optimised", "scheduled", "llvm", "assembly"]),
    help="Print the model as it is after a stage.",
)
@click.option("--dot", is_flag=True, help="Print the graph in Graphviz's language.")
@shared.feed_options
@shared.json_option
def inspect(
    model: str,
    init_net: str | None,
    variant: Variant,
    stage: Any,
    dot: bool,
    bundle: Path | None,
    named: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show the inputs, outputs and operators of MODEL. The status is 1 if any is unsupported."""
    from castiron.frontends.formats import read_model
    from castiron.tools.inspection import at_stage

    source = shared.source_of(model, init_net)
    if stage or dot:
        if bundle or named:
            variants = Variants(source, variant, cached=True)
            feed = tensor_files.read_feed(variants.signature.inputs, bundle, named)
            variant, _ = variants.for_feed(check_feed(variants.signature, feed))
        with shared.progress("Compiling"):
            text = at_stage(source, variant, stage or "optimised", drawing=dot)
        click.echo(text)
        return
    read = read_model(source, variant)
    sides = {"inputs": read.signature.inputs, "outputs": read.signature.outputs}
    opsets = {domain or "ai.onnx": version for domain, version in read.opsets.items()}
    operators, unsupported = (
        dict(read.survey.operators.most_common()),
        sorted(read.survey.unsupported),
    )
    if as_json:
        described = {side: list(map(_described, each)) for side, each in sides.items()}
        rest = {"opsets": opsets, "operators": operators, "unsupported": unsupported}
        shared.print_json(described | rest | {"metadata": read.signature.metadata})
    else:
        for side, placeholders in sides.items():
            shared.print_table(
                [side, "type"], ([each.name, _type_text(each)] for each in placeholders)
            )
            click.echo()
        shared.print_table(["operator", ">nodes"], operators.items())
        if opsets:
            click.echo(shared.safe("opsets: " + ", ".join(f"{k} {v}" for k, v in opsets.items())))
        click.echo(shared.safe(f"unsupported: {', '.join(unsupported) or 'none'}"))
    sys.exit(bool(unsupported))


def _described(placeholder: Placeholder) -> dict[str, object]:
    return {
        "name": placeholder.name,
        "dtype": name_of(placeholder.dtype),
        "shape": placeholder.shape,
        "containers": placeholder.containers,
    }


def _type_text(placeholder: Placeholder) -> str:
    sizes = (
        ["..."]
        if placeholder.shape is None
        else ["?" if n is None else str(n) for n in placeholder.shape]
    )
    return " of ".join(
        [*placeholder.containers, f"{name_of(placeholder.dtype)}[{', '.join(sizes)}]"]
    )


@click.command("cache")
@click.option("--clear", is_flag=True, help="Delete every entry.")
@shared.json_option
def show_cache(clear: bool, as_json: bool) -> None:
    """Show or clear the cache of compiled models."""
    try:
        for path in cache.files() if clear else ():
            path.unlink(missing_ok=True)
        sizes = [path.stat().st_size for path in cache.files()]
    except OSError as error:
        raise Error(f"cannot change {error.filename}: {error.strerror}") from None
    if as_json:
        shared.print_json(
            {"directory": str(cache.directory()), "entries": len(sizes), "bytes": sum(sizes)}
        )
    else:
        click.echo(f"{cache.directory()}: {len(sizes)} entries, {sum(sizes) / 1e6:.1f} MB")
