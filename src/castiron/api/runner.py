"""Runs a feed on the variant that suits it."""

import math
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from castiron.api.variants import Variants
from castiron.base.artifact import Variant
from castiron.base.dtypes import Array
from castiron.base.errors import InputError
from castiron.base.strings import StringTable
from castiron.runtime import feeds, host, ports
from castiron.runtime.session import MisspeculationError, Program, Session

_LONGEST_SECONDS = 2.0**30  # Its nanoseconds fit an int64.


class Runner:
    """Owns sessions: one for each variant, and more when threads run it at the same time."""

    def __init__(self, variants: Variants, threads: int) -> None:
        self.variants, self.threads = variants, threads
        self._sessions: dict[Program, list[Session]] = {}
        self._family = weakref.WeakKeyDictionary({self: None})  # As a set: see `set_threads`.
        self.direct: Session | None = None
        """A session that takes the caller's feed and gives the caller's results as they are."""
        if isinstance(variants.first, Program):
            self._go_direct(variants.base, variants.first)

    def _go_direct(self, variant: Variant, program: Program) -> None:
        """A session checks the names, dtypes and sizes in a feed, but not its values."""
        signature = program.interface.signature
        if (
            not program.manifest.host_calls
            and all(unknown.aspect != "value" for unknown, _ in variant.answers)
            and all(map(ports.is_plain, (*signature.inputs, *signature.outputs)))
        ):
            self.direct = Session(program, self.threads)
            self._keep(self.direct)

    def sessions(self) -> list[Session]:
        return [session for some in list(self._sessions.values()) for session in some]

    def spawn(self) -> "Runner":
        """A runner with sessions of its own, which follows this one's number of threads."""
        child = Runner(self.variants, self.threads)
        child._family = self._family
        self._family[child] = None
        return child

    def set_threads(self, threads: int) -> None:
        # `keyrefs` copies in one step. Iterating would fail if another thread spawned meanwhile.
        for runner in filter(None, (reference() for reference in self._family.keyrefs())):
            runner.threads = threads
            for session in runner.sessions():
                session.set_threads(threads)

    def trim(self) -> None:
        for session in self.sessions():
            session.trim()

    def run(self, feed: Mapping[Any, Any], timeout: float | None) -> dict[str, Any]:
        """The direct session declines a feed that needs checking or converting."""
        speculate = True
        if self.direct and timeout is None:
            try:
                if (results := self.direct.run(feed)) is not None:
                    return results
            except MisspeculationError:
                speculate = False
        values = feeds.check_feed(self.variants.signature, feed)
        return self.run_checked(values, timeout, speculate=speculate)

    def run_checked(
        self, values: Mapping[str, Any], timeout: float | None, *, speculate: bool = True
    ) -> dict[str, Any]:
        """`values` have been through `feeds.check_feed`."""
        variant, program = self.variants.for_feed(values, speculate=speculate)
        if not self._sessions:  # The first feed has answered what the file left open.
            self._go_direct(variant, program)
        strings, nanoseconds = StringTable(program.interface.strings), _in_nanoseconds(timeout)
        feed = ports.encode(program.inputs, values, strings)
        token = host.current_strings.set(strings)
        try:
            arrays = self._run_on_a_free_session(program, feed, nanoseconds)
        except MisspeculationError:
            return self.run_checked(values, timeout, speculate=False)
        finally:
            host.current_strings.reset(token)
        return ports.decode(program.interface.signature.outputs, program.outputs, arrays, strings)

    def _run_on_a_free_session(
        self, program: Program, feed: dict[Hashable, Array], nanoseconds: int
    ) -> dict[Hashable, Array]:
        for session in self._sessions.get(program, ()):
            if (arrays := session.run(feed, nanoseconds)) is not None:
                return arrays
        session = Session(program, self.threads)
        try:
            arrays = session.run(feed, nanoseconds)
        finally:
            self._keep(session)  # Not before, or another thread could take it first.
        assert arrays is not None, "an idle session has declined a checked feed"
        return arrays

    def _keep(self, session: Session) -> None:
        self._sessions.setdefault(session.program, []).append(session)
        session.set_threads(self.threads)  # The number may have changed while it ran.


def _in_nanoseconds(timeout: float | None) -> int:
    if timeout is None:
        return 0
    if not isinstance(timeout, int | float | np.floating | np.integer) or not timeout > 0:
        raise InputError(f"the timeout must be a positive number of seconds, not {timeout!r}")
    return math.ceil(float(min(timeout, _LONGEST_SECONDS)) * 1e9)
