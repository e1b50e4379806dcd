"""The operators that a model uses."""

from collections import Counter
from dataclasses import dataclass, field

from castiron.base.errors import Cause, ModelError


@dataclass
class Survey:
    operators: Counter[str] = field(default_factory=Counter)
    unsupported: set[str] = field(default_factory=set)

    def require_support(self) -> None:
        if self.unsupported:
            raise ModelError(
                f"unsupported operators: {', '.join(sorted(self.unsupported))}",
                cause=Cause.UNSUPPORTED_OPERATOR,
            )
