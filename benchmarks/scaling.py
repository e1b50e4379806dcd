"""`python -m benchmarks.scaling`: how times grow at ten times the nodes, or the loop trips."""

import statistics
import time
from functools import partial

import click
import numpy as np

import castiron
from benchmarks.sweep.case import case
from castiron.tools.timing import repeat_for

_WIDTH = 32
_LOOP = """y, z = Loop(n, "", x) <body = step (int64 i, bool go, v) => (on, w, kept) {
    on = Identity(go) w = Tanh(v) kept = Neg(w) }>"""


def chain(nodes):
    """Residual layers. They share their weights, so that the cache holds as much of either."""
    layers = (
        f"m{i} = MatMul(t{i}, W) a{i} = Add(m{i}, t{i}) t{i + 1} = Tanh(a{i})"
        for i in range(nodes // 3)
    )
    body = f"t0 = Relu(x) {' '.join(layers)} y = Neg(t{nodes // 3})"
    model = case("", body, x=(4, _WIDTH), W=(_WIDTH, _WIDTH))
    return model.build("float32", dynamic=True, outputs=["y"])


def compile_seconds(model):
    start = time.perf_counter()
    castiron.compile(model, cache=False)
    return time.perf_counter() - start


def run_seconds(run):
    return statistics.median(repeat_for(run, 0.05)[1:])


def report(what, measure, small, large, rounds):
    growth = statistics.median(measure(large) / measure(small) for _ in range(rounds))
    click.echo(f"{what}: {growth:.1f} times as long")


@click.command()
@click.option("--nodes", type=int, default=300, show_default=True)
def main(nodes):
    (small, feed), (large, _) = chain(nodes), chain(10 * nodes)
    runs = [partial(castiron.compile(model, cache=False).run, feed) for model in (small, large)]
    report(f"Compiling {10 * nodes:,} nodes, beside {nodes:,}", compile_seconds, small, large, 3)
    report("Running them", run_seconds, *runs, 9)
    model, feed = case("", _LOOP, n=np.array(1), x=(8,)).build("float32", dynamic=False)
    loop = castiron.compile(model, cache=False)
    for trips in (1000, 10_000, 100_000):
        runs = [partial(loop.run, feed | {"n": np.array(n)}) for n in (trips, 10 * trips)]
        report(f"A loop of {10 * trips:,} trips, beside {trips:,}", run_seconds, *runs, 9)


if __name__ == "__main__":
    main()
