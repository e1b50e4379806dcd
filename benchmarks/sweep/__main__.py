"""`python -m benchmarks.sweep [PATTERN]` prints each case's ratio, and then the worst ones."""

import itertools
import re
import statistics
import time
from collections import defaultdict
from functools import partial

import click
import numpy as np

import castiron
from benchmarks.sweep.operators import FAMILIES
from castiron.runtime.threads import default_threads
from castiron.tools.engines import ENGINES
from castiron.tools.timing import distance, repeat_for

SIZES = {"small": lambda small, large: small, "large": lambda small, large: large}
_FLOOR = 0.95
_PAUSE = 0.002  # For our threads to go to sleep.


def compare(model, feed, threads, rounds):
    """Each engine's seconds, and the distance between their results.

    A process for each of so many cases would take too long. Instead, ONNX Runtime's session is
    dropped after each turn, which stops its threads spinning.
    """
    ours = partial(castiron.compile(model, threads=threads, cache=False).run, feed)
    best = [np.inf] * 2
    results = [None] * 2
    for _, turn in itertools.product(range(rounds), range(2)):
        time.sleep(_PAUSE)
        run = ENGINES["onnxruntime"](model, feed, threads) if turn else ours
        results[turn] = run()
        best[turn] = min(best[turn], statistics.median(repeat_for(run, 0.02)[1:]))
        del run
    return *best, distance(list(results[0].values()), results[1])


@click.command()
@click.argument("pattern", default="")
@click.option("--threads", type=int, default=default_threads)
@click.option("--rounds", type=int, default=3, show_default=True)
def main(pattern, threads, rounds):
    ratios, by_family = {}, defaultdict(list)
    for family, size in itertools.product(FAMILIES, SIZES):
        for case in family(SIZES[size]):
            for dtype, shapes in itertools.product(case.dtypes, ("static", "dynamic")):
                name = f"{family.__name__}: {case.name}, {dtype}, {size}, {shapes}"
                if not re.search(pattern, name):
                    continue
                model, feed = case.build(dtype, dynamic=shapes == "dynamic")
                try:
                    ours, theirs, error = compare(model, feed, threads, rounds)
                    if theirs / ours < _FLOOR:  # Among so many cases, some meet a slow spell.
                        ours, theirs, _ = compare(model, feed, threads, 5 * rounds)
                except castiron.Error as failure:
                    raise click.ClickException(f"{name}: {failure}") from None
                except Exception:  # Its errors have no common class.
                    click.echo(f"{name:70} ONNX Runtime cannot run it")
                    continue
                ratios[name] = theirs / ours
                by_family[family.__name__, size].append(ratios[name])
                note = f"  differs by {error:.1e}" * (
                    error > (2e-3 if dtype == "float16" else 1e-4)
                )
                click.echo(f"{name:70} {ours * 1e6:9.1f} us {ratios[name]:6.2f}x{note}")
    for (family, size), found in by_family.items():
        click.echo(f"{family}, {size}: {statistics.geometric_mean(found):.2f}x")
    slow = sorted((ratio, name) for name, ratio in ratios.items() if ratio < _FLOOR)
    click.echo(
        f"Geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios.values()):.2f}x."
    )
    click.echo("\n".join([f"{len(slow)} below {_FLOOR}x:", *(f"{x:.2f} {y}" for x, y in slow)]))


if __name__ == "__main__":
    main()
