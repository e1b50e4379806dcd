"""`python -m benchmarks [NAME...]` prints a Markdown table, and can draw it."""

import statistics
from pathlib import Path

import click

from benchmarks import report, workloads
from castiron.base.artifact import Variant
from castiron.runtime.threads import default_threads
from castiron.tools.engines import PEERS
from castiron.tools.timing import distance, time_engines

_TOLERANCES = {"piper": 1e-3}


def mismatch(name, feed, timings, folder):
    """Why our outputs are not acceptable, if they are not."""
    ours, theirs = timings[0].outputs, timings[1].outputs
    if name.endswith("_int8"):  # It amplifies rounding, so both are compared with the float model.
        path, _ = workloads.prepare(name.removesuffix("_int8"), folder)
        exact = time_engines(str(path), feed, PEERS[:1], threads=1, rounds=0)[1].outputs
        error, limit = distance(ours, exact), 1.1 * distance(theirs, exact)
    else:
        error, limit = distance(ours, theirs), _TOLERANCES.get(name, 1e-4)
    return None if error <= limit else f"its error is {error:.1e}, above {limit:.1e}"


@click.command()
@click.argument("names", nargs=-1)
@click.option("--threads", type=int, default=default_threads)
@click.option("--rounds", type=int, default=9, show_default=True)
@click.option(
    "--folder",
    type=click.Path(path_type=Path),
    default=workloads.DEFAULT_FOLDER,
    help="Where the workloads are kept.",
)
@click.option("--chart", type=click.Path(path_type=Path), help="Draw the ratios in this file.")
@click.option("--precision", type=click.Choice(["full", "fast"]), default="full")
def main(names, threads, rounds, folder, chart, precision):
    rows, variants = [], [Variant(precision=each) for each in dict.fromkeys([precision, "full"])]
    click.echo(report.HEADING)
    for name in names or workloads.RECIPES:
        path, feeds = workloads.prepare(name, folder)
        for feed in feeds:
            timings = time_engines(
                str(path), feed, PEERS, threads=threads, rounds=rounds, variants=variants
            )
            full = timings.pop(1) if precision == "fast" else None
            problem = timings[0].failure or timings[1].failure
            if not problem and precision == "full":
                problem = mismatch(name, feed, timings, folder)
            if problem:
                raise click.ClickException(f"{name}: {problem}")
            rows.append(report.Row.of(name, feed, timings))
            gain = f" {report.speed_up(timings[0], full):.2f}x full precision" if full else ""
            click.echo(f"{rows[-1]}{gain}")
    click.echo(f"\nGeometric mean: {statistics.geometric_mean(row.ratio for row in rows):.2f}x.")
    if large := [row.ratio for row in rows if row.name not in report.TINY_OR_TREES]:
        click.echo(
            f"Without {', '.join(report.TINY_OR_TREES)}: {statistics.geometric_mean(large):.2f}x."
        )
    if chart:
        report.draw(rows, chart)


if __name__ == "__main__":
    main()
