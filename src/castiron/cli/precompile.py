"""`castiron compile`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from castiron.api.artifacts import Artifacts
from castiron.api.variants import Chooser
from castiron.base.artifact import Artifact, Question, Variant
from castiron.base.cpu import chosen_cpu
from castiron.base.dtypes import Array
from castiron.base.errors import InputError
from castiron.cli import options, targets, terminal
from castiron.runtime import cache
from castiron.runtime.feeds import check_feed
from castiron.tools import tensor_files


@click.command("compile")
@options.model_argument
@options.init_net_option
@options.variant_options
@targets.pinning_options
@options.feed_options
@targets.target_option
@targets.cpu_option(multiple=True)
@options.json_option
def precompile(
    model: str,
    init_net: str | None,
    variant: Variant,
    shapes: Sequence[str],
    outputs: Sequence[str],
    inputs_file: Path | None,
    named_files: Sequence[str],
    triple: str | None,
    cpu_names: Sequence[str],
    as_json: bool,
) -> None:
    """Fill the cache with MODEL, so that a later run need not compile."""
    cpus = [chosen_cpu(name, triple) for name in cpu_names] or [chosen_cpu(None, triple)]
    source, variant = options.source_of(model, init_net), targets.pinned(variant, shapes, outputs)
    if os.environ.get("CASTIRON_CACHE_DIR"):  # A folder that was named is meant for others too.
        with suppress(OSError):  # Storing reports it.
            cache.directory().mkdir(mode=0o755, parents=True)
    with terminal.progress("Compiling"):
        artifacts = Artifacts(source, cached=True)
        for cpu in cpus:
            chooser = Chooser[Artifact](variant, partial(artifacts.stock, cpu=cpu))
            feed = tensor_files.read_feed(chooser.signature.inputs, inputs_file, named_files)
            _meet_variants(chooser, feed)
    names = [cpu.name for cpu in cpus]
    if as_json:
        terminal.print_json({"directory": str(cache.directory()), "cpus": names})
    else:
        click.echo(terminal.safe(f"{cache.directory()}: compiled for {', '.join(names)}"))


def _meet_variants(chooser: Chooser[Artifact], feed: Mapping[str, Array]) -> None:
    """Ask for each variant that a run with this feed, or with other sizes of it, could need."""
    if not feed and isinstance(chooser.first, Question):
        unknown = chooser.first.unknowns[0]
        raise InputError(f"the code depends on {unknown}; give a typical feed with --inputs")
    values = check_feed(chooser.signature, feed) if feed else {}
    _, artifact = chooser.for_feed(values)
    if artifact.manifest.speculates:
        chooser.for_feed(values, speculate=False)
