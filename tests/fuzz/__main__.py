"""`python -m fuzz graphs|damage`, with `tests` on the path."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click

from fuzz import damage, differential

TRIALS = {"graphs": differential.trial, "damage": damage.trial}


@click.command()
@click.argument("kind", type=click.Choice(TRIALS))
@click.option("--first", type=int, default=0, help="The first seed.")
@click.option("--count", type=int, default=1000)
def main(kind, first, count):
    differential.warm_up()
    trial = partial(TRIALS[kind], folder=Path(tempfile.mkdtemp()))
    seeds = range(first, first + count)
    failures = skipped = 0
    with ProcessPoolExecutor(os.cpu_count(), get_context("fork")) as pool:
        for seed, fault in zip(seeds, pool.map(trial, seeds, chunksize=4), strict=True):
            failures, skipped = failures + bool(fault), skipped + (fault is None)
            if fault:
                print(f"--- seed {seed}: {fault}", flush=True)
    print(f"{failures} of {count - skipped} failed, and ONNX Runtime crashed on {skipped} more.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
