"""Names and their values at one point of an import, where branches may still be open.

A tensor's rank is static. So when the arms of a branch give different ranks, they stay open, and
each following node is built in both until all that is still needed has the same rank again.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence

from castiron import ir
from castiron.base.errors import ModelError, OperandError
from castiron.base.limits import MAX_BRANCH_COPIES
from castiron.ir import Arm, Dim, Value
from castiron.ops import containers
from castiron.ops.containers import Item
from castiron.ops.sequences import Listed


class Path:
    def __init__(self, outer: Path | None = None) -> None:
        self.values: ChainMap[Hashable, Item] = outer.values.new_child() if outer else ChainMap()
        self.arms: dict[Arm, Path] = {}

    def ends(self) -> Iterator[Path]:
        if not self.arms:
            yield self
        for path in self.arms.values():
            yield from path.ends()

    def each(self, build: Callable[[Path], None]) -> None:
        """Build at each end. An arm in which that cannot work fails only if it is taken."""
        if not self.arms:
            build(self)
            return
        for arm, path in self.arms.items():
            with arm.building():
                path.each(build)
        self._drop_failed_arm()

    def branch(self, condition: Dim, build: Callable[[Path, bool], None]) -> None:
        """Open two arms at this end, and build in each, told whether the condition holds there."""
        if isinstance(condition := ir.known(condition), int):
            build(self, bool(condition))
            return
        arms = {Arm(condition): Path(self), Arm(1 - condition): Path(self)}
        for holds, (arm, path) in zip((True, False), arms.items(), strict=True):
            with arm.building():
                build(path, holds)
        self.arms = arms
        self._drop_failed_arm()

    def _drop_failed_arm(self) -> None:
        failed = [arm for arm in self.arms if arm.failure]
        if len(failed) == len(self.arms):
            raise OperandError("\nor else ".join(dict.fromkeys(str(arm.failure) for arm in failed)))
        for arm in failed:
            del self.arms[arm]
            ((survivor, path),) = self.arms.items()
            arm.forbid()
            survivor.inline()
            self.values.update(path.values.maps[0])
            self.arms = path.arms

    def join(self, is_needed: Callable[[Hashable], bool], *, eagerly: bool = False) -> None:
        """Close the branches whose arms agree on the values that are still needed."""
        for arm, path in self.arms.items():
            with arm.building():
                path.join(is_needed, eagerly=eagerly)
        if not self.arms or any(path.arms for path in self.arms.values()):
            return
        first, second = (path.values for path in self.arms.values())
        written = list(filter(is_needed, {**first.maps[0], **second.maps[0]}))
        if not all(key in first and key in second for key in written):
            return
        pairs = {key: (first[key], second[key]) for key in written}
        same = {key: a for key, (a, b) in pairs.items() if a is b}
        pairs = {key: pair for key, pair in pairs.items() if key not in same}
        common = (containers.common_form(*map(containers.form_of, pair)) for pair in pairs.values())
        forms = [form for form in common if form]
        if len(forms) < len(pairs):
            return
        if not eagerly and any(_set_ranks(*pair) for pair in pairs.values()):
            return
        results = []
        for side, arm in enumerate(self.arms):
            with arm.building():
                results.append(containers.pack(forms, [pair[side] for pair in pairs.values()]))
        joined = containers.unpack(forms, ir.join(list(self.arms), results))
        self.values.update(same | dict(zip(pairs, joined, strict=True)))
        self.arms = {}

    def close(self, keys: Sequence[Hashable]) -> list[Item]:
        """Join all ends, each of which has a value for every key."""
        self.join(set(keys).__contains__, eagerly=True)
        if self.arms:
            ends = list(self.ends())
            forms = ({str(containers.form_of(end.values[key])) for end in ends} for key in keys)
            kinds = next(sorted(each) for each in forms if len(each) > 1)
            raise ModelError(f"branches give {' or '.join(kinds)} for the same value")
        return [self.values[key] for key in keys]

    def wrap_if_ranks_differ(self, key: Hashable) -> bool:
        """An output whose rank depends on a branch leaves as a sequence of one."""
        tensors = {end: x for end in self.ends() if isinstance(x := end.values[key], Value)}
        if len({tensor.rank for tensor in tensors.values()}) < 2:
            return False
        for end, tensor in tensors.items():
            end.values[key] = Listed(tensor.dtype, (tensor,))
        return True

    def count_copies(self, so_far: int) -> int:
        """How many nodes will have been built twice, after one more is built at each end."""
        copies = so_far + sum(1 for _ in self.ends()) - 1
        if copies > MAX_BRANCH_COPIES and self.arms:
            raise ir.NotStaticError("the rank of a tensor", [arm.condition for arm in self.arms])
        return copies


def _set_ranks(a: Item, b: Item) -> bool:
    """Whether these are lists of sizes with different lengths, which may yet become ranks."""
    if not (isinstance(a, Value) and isinstance(b, Value)) or a.rank != 1 or a.shape == b.shape:
        return False
    return ir.known_dims(a) is not None and ir.known_dims(b) is not None
