"""`castiron translate`."""

import itertools
import sys
from pathlib import Path

import click

from castiron.base.artifact import Variant
from castiron.base.errors import InputError
from castiron.base.source import Caffe2Source
from castiron.cli import glow, terminal
from castiron.tools import text_files
from castiron.tools.translator import Sizes, Translator

_PROMPT = "Enter a sentence in English to translate to German: "
_SIZE, _PATH = click.IntRange(1, 2**16), click.Path(path_type=Path)


@glow.command
@click.option("--max-input-len", type=_SIZE, help="Default: the model's own, or else 10.")
@click.option("--max-output-len", type=_SIZE, help="Default: the model's own.")
@click.option("--beam-size", type=_SIZE, help="Default: the model's own, or else 6.")
@click.option("--length-penalty", default=0.0, help="Above 0, longer sentences are favoured.")
@click.option("--input-text-file", "sentences", type=_PATH, help="Default: stdin.")
@click.option("--expected-output-text-file", "expected", type=_PATH, help="Lines to compare with.")
def translate(
    paths: tuple[str, ...],
    variant: Variant,
    max_input_len: int | None,
    max_output_len: int | None,
    beam_size: int | None,
    length_penalty: float,
    sentences: Path | None,
    expected: Path | None,
    threads: int | None,
    as_json: bool,
) -> None:
    """Translate each line, up to an empty one. The dictionaries are beside the Caffe2 model.

    The status is the number of translations that differ from those expected.
    """
    source = glow.source_of(paths)
    if not isinstance(source, Caffe2Source):
        raise InputError(f"translate needs the folder of a Caffe2 model, and {paths[0]} is none")
    lines = text_files.read_lines(sentences) if sentences else terminal.lines_typed(_PROMPT)
    wanted = text_files.read_lines(expected) if expected else None
    with terminal.progress("Compiling"):
        sizes = Sizes(max_input_len, max_output_len, beam_size)
        translator = Translator(source, variant, sizes, threads)

    differences, report = 0, []
    for number, line in enumerate(itertools.takewhile(bool, lines), 1):
        try:
            translation = translator.translate(line, length_penalty)
        except InputError as error:
            if sentences or not sys.stdin.isatty():
                raise InputError(f"line {number}: {error}") from None
            terminal.complain(error)
            continue
        report.append({"sentence": line, "translation": translation})
        if not as_json:
            click.echo((terminal.safe(translation) if sys.stdout.isatty() else translation) + "\n")
        if wanted is not None and [translation] != (right := wanted[number - 1 : number]):
            terminal.complain(InputError(f"line {number} should be {''.join(right)!r}"))
            differences += 1
    if isinstance(lines, list) and "" in lines:
        click.echo(
            f"Stopped at line {lines.index('') + 1} of {sentences}, which is empty.", err=True
        )
    if as_json:
        terminal.print_json(report)
    glow.exit_with_count(differences)
