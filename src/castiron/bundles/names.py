"""Names in C."""

import ctypes
import ctypes.util
import re
from collections.abc import Collection, Iterable, Iterator

from castiron.base.errors import InputError

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t
    char16_t char32_t class co_await co_return co_yield compl concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum explicit
    export extern false float for friend goto if inline int linux long main mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
    std struct switch template this thread_local throw true try typedef typeid typename typeof union
    unix unsigned using virtual void volatile wchar_t while xor xor_eq"""
_TAKEN = {*_KEYWORDS.split(), "castiron", "glow"}


def c_name(text: str) -> str:
    """By Glow's rule."""
    name = re.sub(r"\W", "_", text, flags=re.ASCII)
    return "A" + name if not name or name[0].isdigit() else name


def distinct(names: Iterable[str], reserved: Collection[str]) -> Iterator[str]:
    """With a suffix such as `__1` wherever a name is taken."""
    taken, clashes = set(reserved), dict[str, int]()
    for name in names:
        choice = name
        while choice in taken:
            clashes[name] = clashes.get(name, 0) + 1
            choice = f"{name}__{clashes[name]}"
        taken.add(choice)
        yield choice


def exported_names(name: str) -> list[str]:
    return [name, *(f"{name}_{verb}" for verb in ("create", "run", "error", "destroy"))]


def is_free(name: str) -> bool:
    """A bundle that was called `exp` or `free` would take that function's place in its program."""
    libraries = ctypes.CDLL(ctypes.util.find_library("m"))  # It brings the C library with it.
    return name not in _TAKEN and not any(hasattr(libraries, x) for x in exported_names(name))


def default_name(stem: str) -> str:
    name = c_name(stem.lstrip("_"))
    name = "A" + name if name.startswith("_") else name
    return name if is_free(name) else f"{name}_model"


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise InputError(f"the name {name!r} must be a letter, then letters, digits and _")
    if not is_free(name):
        raise InputError(f"the name {name!r} has a meaning in C already; choose another")


def string_literal(text: str) -> str:
    """In ASCII, and with no trigraph, `$` or end of a comment."""
    encoded = text.encode(errors="surrogateescape")
    return '"' + re.sub(rb"[^\w ./:-]", lambda x: b"\\%03o" % ord(x[0]), encoded).decode() + '"'
