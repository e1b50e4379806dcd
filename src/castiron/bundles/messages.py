"""Writes error messages in generated code, in the words that Python uses.

A template is a C string in which bytes that UTF-8 never has stand for numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from castiron.base import abi
from castiron.base.abi import MAX_REPORTED_VALUES, Status
from castiron.base.artifact import Failure
from castiron.base.dtypes import INT64, UINT8, UINT64
from castiron.codegen import Function, Module, Pointer, Val

MESSAGE_BYTES = 4096
"""A longer message is cut."""

_FIRST_MARK = 0xF8
_GROUPED = MAX_REPORTED_VALUES  # Added to a mark for commas between the thousands.
_LONGEST_NUMBER = len(f"{-(2**63):,}")
_UNITS = 18  # The place of the last of an int64's digits.
_POWERS_OF_TEN = [10**n for n in range(_UNITS, -1, -1)]


@dataclass(frozen=True)
class Mark:
    """Formats as the place of one of the values that `append` is given."""

    position: int = 0

    def __format__(self, spec: str) -> str:
        mark = _FIRST_MARK + self.position + {"": 0, ",": _GROUPED}[spec]
        return bytes([mark]).decode(errors="surrogateescape")


def template(text: str) -> bytes:
    return text.replace("\0", r"\x00").encode(errors="surrogateescape") + b"\0"


def _words(numbers: Sequence[int]) -> bytes:
    return b"".join(number.to_bytes(abi.WORD, "little") for number in numbers)


def choose_template(fn: Function, texts: Sequence[str], number: Val) -> Pointer:
    starts, joined = {}, bytearray()
    for text in dict.fromkeys(texts):
        starts[text] = len(joined)
        joined += template(text)
    table = _words([starts[text] for text in texts])
    return fn.data(bytes(joined)) + fn.data(table, INT64)[number]


def status_texts(failures: Sequence[Failure]) -> list[str]:
    """For each status. A bundle has no timeout and no hooks."""
    marks = [Mark(position) for position in range(MAX_REPORTED_VALUES)]
    texts = [""] * abi.FIRST_CHECK
    texts[Status.OUT_OF_MEMORY] = abi.OUT_OF_MEMORY_MESSAGE.format(*marks)
    return texts + [abi.failure_message(each.place, each.problem, marks) for each in failures]


def append(
    fn: Function, message: Pointer, text: str | Pointer, values: Pointer | None = None
) -> None:
    """Add a template to the C string in `message`."""
    source = fn.data(template(text)) if isinstance(text, str) else text
    name = fn.module.shared(append, lambda: _define_append(fn.module))
    fn.call_void(name, message, source, values or source)


def _define_append(module: Module) -> str:
    fn = Function(module)
    message, text, values = (fn.pointer_parameter(dtype) for dtype in (UINT8, UINT8, INT64))
    length = fn.variable(fn.call("strlen", INT64, message))

    def put(character: Val | int) -> None:
        message[length.get()] = fn.number(character).cast(UINT8)
        length.add(1)

    with fn.loop(fn.call("strlen", INT64, text)) as i:
        character = text[i].cast(INT64)
        mark = character - _FIRST_MARK

        def put_number() -> None:
            number = values[mark % _GROUPED]
            with fn.when(number < 0):
                put(ord("-"))
            size = (number < 0).select(-number, number).cast(UINT64)
            with fn.loop(len(_POWERS_OF_TEN)) as place:
                leading = size / fn.data(_words(_POWERS_OF_TEN), UINT64)[place]
                with fn.when(leading.ne(0) | place.eq(_UNITS)):
                    put(leading % 10 + ord("0"))
                    with fn.when((mark >= _GROUPED) & (place % 3).eq(0) & (place < _UNITS)):
                        put(ord(","))

        with fn.when(length.get() < MESSAGE_BYTES - _LONGEST_NUMBER):
            fn.branch(mark < 0, lambda: put(character), put_number)
    put(0)
    return module.define(fn, "append")
