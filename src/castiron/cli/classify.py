"""`castiron classify`."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from castiron.api.variants import Variants
from castiron.base.artifact import Variant
from castiron.base.errors import InputError
from castiron.base.source import Caffe2Source, Source, is_folder
from castiron.cli import glow, terminal
from castiron.tools import text_files

if TYPE_CHECKING:
    from castiron.tools.images import Framing, Scaling

T = TypeVar("T")
_MODES = {"0to255": (0, 255), "0to1": (0, 1), "neg1to1": (-1, 1), "neg128to127": (-128, 127)}
_PATH = click.Path(path_type=Path)


def _list_of(kind: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    return lambda text: tuple(map(kind, text.split(",")))


@glow.command
@click.argument("images", nargs=-1)
@click.option("--input-image-dir", "folders", multiple=True, help="Classify a folder's images.")
@click.option("--input-image-list-file", "listing", type=_PATH, help="One path on each line.")
@click.option("--minibatch", type=click.IntRange(0), default=1, help="Images in a run; 0 for all.")
@click.option("--minibatch-threads", hidden=True, expose_value=False)  # Each run uses all threads.
@click.option("--onnx-define-symbol", multiple=True, hidden=True, expose_value=False)  # Needless.
@click.option("--image-mode", "-i", "mode", type=click.Choice(list(_MODES)), help="Pixels' range.")
@click.option("--mean", type=_list_of(float), metavar="A,B,C", help="In the model's channel order.")
@click.option("--stddev", type=_list_of(float), metavar="A,B,C", help="Likewise.")
@click.option("--use-imagenet-normalization", "imagenet", is_flag=True, help="Sets those two.")
@click.option("--image-channel-order", "order", type=click.Choice(["BGR", "RGB"]))
@click.option("--image-layout", "-l", "layout", type=click.Choice(["NCHW", "NHWC"]))
@click.option("--topk", type=click.IntRange(1), default=1, help="Labels to show for each image.")
@click.option("--compute-softmax", "softmax", is_flag=True, help="For a model that gives logits.")
@click.option("--label-offset", "offset", default=0, help="Subtracted from each label.")
@click.option("--labels", type=_PATH, metavar="FILE", help="One name on each line.")
@click.option("--output-name", help="The output that has the scores.")
@click.option("--expected-labels", "expected", type=_list_of(int), metavar="A,B,..")
def classify(
    paths: tuple[str, ...],
    variant: Variant,
    images: tuple[str, ...],
    folders: tuple[str, ...],
    listing: Path | None,
    minibatch: int,
    layout: str | None,
    topk: int,
    softmax: bool,
    offset: int,
    labels: Path | None,
    output_name: str | None,
    expected: tuple[int, ...] | None,
    threads: int | None,
    as_json: bool,
    **scaling_flags: Any,
) -> None:
    """Classify IMAGES, which are files or folders. A lone - reads their names from stdin.

    The status is the number of images that are unreadable or miss their expected label.
    """
    from castiron.tools import classifier as tool

    groups = _groups(images, folders, listing, expected)
    source = glow.source_of(paths, tool.PREPROCESSOR_CONFIG, tool.CONFIG)
    origin, framing, scaling = _preprocessing(source, **scaling_flags)
    names = tool.read_labels(source, labels)
    variant = replace(variant, outputs=(output_name,) if output_name else None)
    with terminal.progress("Compiling"):
        classifier = tool.Classifier(
            Variants(source, variant, cached=True), threads, framing, scaling, layout
        )
    used = "bytes, as the model takes them" if classifier.takes_bytes else f"{origin} ({scaling})"
    click.echo(terminal.safe(f"Preprocessing: {used}"), err=True)
    if not as_json:
        click.echo(f"Model: {terminal.safe(paths[0])}")

    wanted, failures, report, logits = iter(expected or ()), 0, [], False
    for group in groups:
        for file, scores in classifier.classify(group, minibatch, _announce):
            label = next(wanted, None)
            if isinstance(scores, InputError):
                terminal.complain(scores)
                failures += 1
                continue
            logits = logits or scores.min() < 0
            # A list that has a name for every output starts where they do.
            shift = 0 if len(names) == scores.size else offset
            ranks = [
                {"label": at - offset, "probability": score, "name": names.get(at - shift)}
                for at, score in tool.best(scores, topk, softmax=softmax)
            ]
            if as_json:
                report.append({"file": file, "labels": ranks})
            else:
                _print_ranks(file, ranks)
            if label is not None and all(each["label"] != label for each in ranks):
                terminal.complain(InputError(f"{file} does not have the label {label}"))
                failures += 1
    if logits and not softmax:
        click.echo("These scores are logits. --compute-softmax gives probabilities.", err=True)
    if as_json:
        terminal.print_json({"model": paths[0], "images": report})
    glow.exit_with_count(failures)


def _announce(form: object) -> None:
    click.echo(f"Resizing to the model's input: {form}", err=True)


def _print_ranks(file: str, ranks: Sequence[dict[str, Any]]) -> None:
    for number, rank in enumerate(ranks, 1):
        start = f" File: {terminal.safe(file)}" if number == 1 else "\t" * 5
        result = f"Label-K{number}: {rank['label']} (probability: {rank['probability']:.4f})"
        click.echo(f"{start}\t{result} {terminal.safe(rank['name'] or '')}".rstrip())


def _groups(
    images: Sequence[str],
    folders: Sequence[str],
    listing: Path | None,
    expected: Sequence[int] | None,
) -> Iterable[list[str]]:
    """The files that are known together: all of them, or those of each line that is typed."""
    from castiron.tools.images import images_in

    def expanded(names: Iterable[str]) -> Iterator[str]:
        for name in names:
            yield from map(str, images_in(Path(name))) if is_folder(name) else [name]

    if list(images) == ["-"]:
        lines = terminal.lines_typed("Enter image filenames to classify: ")
        return (list(expanded([x] if os.path.lexists(x) else x.split())) for x in lines)
    listed = filter(None, text_files.read_lines(listing)) if listing else ()
    files = list(expanded([*images, *listed]))
    files += [str(path) for folder in folders for path in images_in(Path(folder))]
    if not files:
        raise click.UsageError("there are no images to classify")
    if expected and len(expected) != len(files):
        raise InputError(f"there are {len(expected)} expected labels for {len(files)} images")
    return [files]


def _preprocessing(
    source: Source,
    mode: str | None,
    mean: tuple[float, ...] | None,
    stddev: tuple[float, ...] | None,
    imagenet: bool,
    order: str | None,
) -> "tuple[str, Framing, Scaling]":
    """Any flag that scales pixels replaces all of the default scaling."""
    from castiron.tools.classifier import default_preprocessing
    from castiron.tools.images import IMAGENET, Scaling

    for flag, numbers in (("--mean", mean), ("--stddev", stddev)):
        if numbers and (len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers))):
            raise InputError(f"{flag} takes one number, or one for each of three channels")
    if stddev and not all(stddev):
        raise InputError("--stddev cannot be 0")
    origin, framing, scaling = default_preprocessing(source)
    order = order or scaling.channel_order
    if not (mode or mean or stddev or imagenet):
        return origin, framing, replace(scaling, channel_order=order)
    base = IMAGENET if imagenet else Scaling()
    usual = "0to1" if imagenet and not isinstance(source, Caffe2Source) else "0to255"
    scaling = Scaling(order, *_MODES[mode or usual], mean or base.mean, stddev or base.deviation)
    return "the flags", framing, scaling
