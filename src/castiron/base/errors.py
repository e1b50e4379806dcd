"""The exceptions that users see."""

from collections.abc import Sequence
from enum import Enum, auto

_MOST_LISTED = 20


class Error(Exception):
    """Base of everything that castiron raises for a bad model, a bad input or a failed run."""


class Cause(Enum):
    """Why a model is refused, for interfaces that answer with a code and not a sentence."""

    UNSUPPORTED_OPERATOR = auto()
    UNSUPPORTED_OPSET = auto()
    UNSUPPORTED_ATTRIBUTE = auto()
    UNSUPPORTED_DTYPE = auto()
    MISMATCHED_DTYPES = auto()
    OUT_OF_MEMORY = auto()
    COMPILING_FORBIDDEN = auto()


class ModelError(Error):
    """The model cannot be read or compiled."""

    def __init__(self, *arguments: object, cause: Cause | None = None) -> None:
        super().__init__(*arguments)
        self.cause, self.place = cause, ""

    def locate(self, place: str, operands: str) -> None:
        """Name the node at fault, unless one nested inside it has been named."""
        if not self.place:
            self.place = place
            details = f"\n  operands: {operands}" if operands else ""
            self.args = (f"{place}: {self}{details}",)


class InputError(Error):
    """The feed or an option does not suit the model."""


class RunError(Error):
    """A run stopped: a check failed, memory ran out, or the timeout passed."""


class OperandError(ModelError):
    """An operator would reject its operands on every run that reaches it.

    Under a run-time condition this compiles to a failure, raised only if that path is taken.
    """


def listed(names: Sequence[str]) -> str:
    """Names for a message."""
    shown = ", ".join(map(repr, names[:_MOST_LISTED])) or "none"
    return f"{shown}, ..." if len(names) > _MOST_LISTED else shown
