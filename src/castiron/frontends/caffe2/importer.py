"""Builds the IR for a net. A path maps the name of each blob to its latest value."""

from collections.abc import Collection, Sequence, Set
from contextlib import suppress
from functools import partial

from castiron import ir
from castiron.base.dtypes import BOOL
from castiron.base.errors import ModelError, OperandError
from castiron.frontends.caffe2 import operators  # noqa: F401  (It fills the registry.)
from castiron.frontends.caffe2.nets import Net, Operator
from castiron.frontends.caffe2.registry import LOWERINGS, Site
from castiron.frontends.lowering import describe
from castiron.frontends.paths import Path
from castiron.ir import Dim, Value
from castiron.ops import containers
from castiron.ops.containers import Item


def read(path: Path, name: str) -> Item:
    if name not in path.values:
        raise OperandError(f"nothing has made {name!r}; an earlier operator must write it")
    blob = path.values[name]
    return ir.builder().refine(blob) if isinstance(blob, Value) else blob


class Importer:
    def __init__(self, *, is_init: bool) -> None:
        self._is_init, self._copies = is_init, 0

    def net(self, net: Net, path: Path, wanted: Collection[str]) -> None:
        """Afterwards the path may have several ends, each with its own values of `wanted`."""
        for operator, live in net.steps(wanted):
            self._copies = path.count_copies(self._copies)
            path.each(partial(self._operator, operator, live))
            path.join(live.__contains__)

    def _operator(self, operator: Operator, live: Set[str], path: Path) -> None:
        builder, inputs = ir.builder(), []
        outer = builder.source
        builder.source = f"{operator} of the init net" if self._is_init else str(operator)
        try:
            inputs = [read(path, name) for name in operator.inputs]
            if operator.type == "If":
                path.branch(
                    _condition(operator, path),
                    lambda end, holds: self.net(operator.nets[0 if holds else 1], end, live),
                )
            elif operator.type == "While":
                self._while(operator, {*live, *operator.reads}, path)
            else:
                self._apply(operator, inputs, live, path)
        except ModelError as error:
            error.locate(builder.source, ", ".join(map(describe, operator.inputs, inputs)))
            raise
        finally:
            builder.source = outer

    def _apply(self, operator: Operator, inputs: list[Item], live: Set[str], path: Path) -> None:
        site = Site(len(operator.outputs), operator.number if self._is_init else None)
        results = LOWERINGS[operator.type](inputs, operator.arguments(), site)
        results = results if isinstance(results, Sequence) else [results]
        for position, name in enumerate(operator.outputs):
            if position < len(results):
                path.values[name] = results[position]
            elif name in live:
                raise ModelError(f"it has no output number {position}, for {name!r}")

    def _while(self, operator: Operator, live: Set[str], path: Path) -> None:
        """The first iteration goes apart if it makes a blob, or changes one's dtype or rank."""
        if all(name in path.values for name in operator.writes & live):
            with suppress(containers.CarryError):
                return self._loop(operator, live, path)

        def peel(end: Path, holds: bool) -> None:
            if holds:
                self.net(operator.nets[0], end, live)
                end.each(partial(self._loop, operator, live))

        return path.branch(_condition(operator, path), peel)

    def _loop(self, operator: Operator, live: Set[str], path: Path) -> None:
        names = sorted(operator.writes & live | {operator.inputs[0]})

        def step(_: Dim, carried: list[Item]) -> tuple[list[Item], list[Value], Dim]:
            inner = Path(path)
            inner.values.update(zip(names, carried, strict=True))
            self.net(operator.nets[0], inner, names)
            return inner.close(names), [], _condition(operator, inner)

        initial, enter = [read(path, name) for name in names], _condition(operator, path)
        if ir.known(enter) == 0:
            return
        try:
            finals, _ = containers.loop(ir.UNLIMITED, initial, step, enter=enter)
        except ir.BodyError as error:
            error.arm.forbid()
        else:
            path.values.update(zip(names, finals, strict=True))


def _condition(operator: Operator, path: Path) -> Dim:
    flag = read(path, operator.inputs[0])
    if not isinstance(flag, Value) or flag.dtype != BOOL:
        raise OperandError("the condition must be bool")
    return ir.to_dim(flag)
