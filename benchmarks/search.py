"""`python -m benchmarks.search` measures where the cost model's choices lose.

For each random layer it tries other algorithms, tiles, blocks and splits into tasks, one setting
at a time, and keeps what is faster. The winner and the model's choice are then compiled and timed
afresh, several times: where its memory happens to lie can move one compiled layer's time by 20%.
"""

import statistics
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import click
import numpy as np

import castiron
from benchmarks.sweep.case import case
from castiron.api.model import open_source
from castiron.base.artifact import Variant
from castiron.kernels import product, tile, winograd
from castiron.runtime.threads import default_threads
from castiron.schedule import arithmetic_choice, winograd_choice
from castiron.tools.inspection import at_stage
from castiron.tools.timing import repeat_for

_COLD_BYTES, _MOST_COPIES = 2**22, 6
_FLOPS = 2e7, 1e9


def algorithm_of(option):
    if isinstance(option, winograd.Winograd):
        return option.transforms, option.segments
    return option and (option.paired, option.dot)


class Ranked(int):
    """In place of `cheapest`, takes the best option of the algorithm with this rank."""

    def __call__(self, costs):
        best = {}
        for option in sorted(costs, key=costs.get):
            best.setdefault(algorithm_of(option), option)
        return list(best.values())[min(self, len(best) - 1)]


class Width(int):
    """In place of `possible_tiles`, leaves the one with this many vectors, if there is one."""

    def __call__(self, *arguments, **options):
        tiles = tile.possible_tiles(*arguments, **options)
        return [each for each in tiles if each.vectors == self] or tiles


SETTINGS = {
    (winograd_choice, "cheapest"): [Ranked(n) for n in (1, 2, 3)],
    (winograd_choice, "possible_tiles"): [Width(n) for n in (1, 2, 3, 4, 5)],
    (winograd_choice, "_BLOCK_COUNTS"): [(1,), (2,), (4,), (8,)],
    (winograd, "_MOST_PATCHES"): [24, 128],
    (winograd, "_SMALL_BLOCK_BYTES"): [2**16, 2**18],
    (arithmetic_choice, "cheapest"): [Ranked(1)],
    (arithmetic_choice, "possible_tiles"): [Width(n) for n in (1, 2, 3, 4, 5)],
    (product, "_PANEL_BYTES"): [2**15, 2**18],
    (product, "_MOST_ROWS"): [64, 512],
    (product, "_WANTED_TASKS"): [8, 128],
}


def random_layer(random):
    """Its name, and a model that repeats it until the weights leave the cache, as in a network."""

    def size(low, high, unit=1):
        return unit * round(np.exp(random.uniform(np.log(low), np.log(high))) / unit)

    kinds = [(1, 1), (1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (1, 7), (3,), (7,), (11,)]
    taps = kinds[random.integers(len(kinds))]
    stride = 2 if taps == (3, 3) and random.random() < 0.25 else 1
    while True:
        channels, filters = (size(16, 2048 if taps == (1, 1) else 512, 8) for _ in range(2))
        space = [size(4, 200) for _ in taps] if taps[1:] else [size(30, 20_000)]
        weights = (filters, channels, *taps)
        if _FLOPS[0] < 2 * np.prod([*weights, *space]) / stride**2 < _FLOPS[1]:
            break
    copies, count = range(min(_COLD_BYTES // (4 * np.prod(weights)) + 1, _MOST_COPIES)), len(taps)
    options = f"strides = {[stride] * count}, pads = {[n // 2 for n in taps] * 2}"
    first, last = [0, count + 1, *range(1, count + 1)], [0, *range(2, count + 2), 1]
    nodes = [f"t = Transpose<perm = {first}>(x)"]
    for i in copies:
        nodes += [f"c{i} = Conv<{options}>(t, W{i}) r{i} = Relu(c{i})"]
        nodes += [f"y{i} = Transpose<perm = {last}>(r{i})"]
    operands = {"x": (1, *space, channels)} | {f"W{i}": weights for i in copies}
    layer = case("", " ".join(nodes), **operands)
    name = f"{channels} to {filters}, taps {list(taps)}, stride {stride}, on {space}"
    return name, *layer.build("float32", dynamic=False, outputs=[f"y{i}" for i in copies])


@contextmanager
def patched(settings):
    with ExitStack() as stack:
        for (module, name), value in settings.items():
            stack.enter_context(mock.patch.object(module, name, value))
        yield


class Layer:
    def __init__(self, model, feed, options):
        self._model, self._feed, self._options = model, feed, options

    def compiled(self, settings):
        with patched(settings):
            return partial(
                castiron.compile(self._model, cache=False, **self._options).run, self._feed
            )

    def code(self, settings):
        variant = Variant(precision=self._options["precision"])
        with patched(settings):
            return at_stage(open_source(self._model), variant, "llvm", drawing=False)

    def search(self):
        """The settings that are fastest. Those that change nothing in the code are not timed."""
        settings, best, seen = {}, self.compiled({}), {self.code({})}
        for place, values in SETTINGS.items():
            for value in values:
                tried = settings | {place: value}
                if (code := self.code(tried)) not in seen:
                    seen.add(code)
                    if time_over(best, trial := self.compiled(tried), 3) > 1.02:
                        best, settings = trial, tried
        return settings

    def loss(self, settings):
        ratios = [time_over(self.compiled({}), self.compiled(settings), 3) for _ in range(5)]
        return max(statistics.median(ratios) - 1, 0)


def time_over(run, other, rounds):
    def seconds(each):
        return statistics.median(repeat_for(each, 0.01)[1:])

    return statistics.median(seconds(run) / seconds(other) for _ in range(rounds))


@click.command()
@click.option("--layers", type=int, default=40, show_default=True)
@click.option("--seed", type=int, default=0, help="Judge a change on a seed that it has not seen.")
@click.option("--threads", type=int, default=default_threads)
@click.option("--precision", type=click.Choice(["full", "fast"]), default="full")
def main(layers, seed, **options):
    random, losses = np.random.default_rng(seed), []
    for _ in range(layers):
        name, model, feed = random_layer(random)
        layer = Layer(model, feed, options)
        settings = layer.search()
        losses.append(layer.loss(settings) if settings else 0)
        changes = [f"{m.__name__.split('.')[-1]}.{key}={x}" for (m, key), x in settings.items()]
        click.echo(f"{losses[-1]:4.0%} {name:52} {' '.join(changes) * (losses[-1] > 0.02)}")
    click.echo(
        f"Behind the best by {np.mean(losses):.1%} on average, and {max(losses):.0%} at most."
    )


if __name__ == "__main__":
    main()
