"""A bundle's C text: its header, and an example program."""

import re
from collections.abc import Iterator, Sequence
from importlib import resources
from string import Template

from castiron.base.abi import ALIGNMENT
from castiron.base.artifact import Port
from castiron.base.limits import MAX_RANK
from castiron.bundles.bundle import Bundle, Regions, dtype_number
from castiron.bundles.names import c_name, distinct, exported_names, string_literal


def header(bundle: Bundle) -> str:
    interface, cpu = bundle.interface, bundle.module.target.cpu
    fields = {
        "cpu": f"{cpu.name} ({cpu.triple})",
        "max_rank": MAX_RANK,
        "alignment": ALIGNMENT,
        "weights_size": bundle.weights_bytes,
        "input_count": len(interface.inputs),
        "output_count": len(interface.outputs),
        "inputs": _descriptions(interface.inputs),
        "outputs": _descriptions(interface.outputs),
    }
    if not (regions := bundle.regions):
        return _fill("bundle.h", bundle.name, **fields, static="")
    fields["mutable_size"] = max(regions.mutable[-1], ALIGNMENT)  # C has no arrays of size 0.
    fields["activations_size"] = regions.activations[-1]
    # The offsets come last, since their names must avoid every other macro in the header.
    static = _fill("static.h", bundle.name, **fields, offsets="$offsets")
    text = _fill("bundle.h", bundle.name, **fields, static=static)
    return Template(text).substitute(offsets="\n".join(_offset_macros(bundle, regions, text)))


def example(name: str) -> str:
    return _fill("main.c", name)


def is_example(text: str) -> bool:
    """Whether this is the example of some bundle, with no edit."""
    included = re.search(r'#include "(\w+)\.h"', text)
    return included is not None and text == example(included[1])


def _fill(file: str, name: str, **fields: object) -> str:
    text = (resources.files("castiron.bundles") / "templates" / file).read_text("utf-8")
    return Template(text).substitute(fields, name=name, NAME=name.upper())


def _descriptions(ports: Sequence[Port]) -> str:
    def describe(port: Port) -> str:
        sizes = ", ".join(str(-1 if size is None else size) for size in port.shape) or "0"
        numbers = f"{dtype_number(port)}, {port.dtype.itemsize}, {len(port.shape)}"
        return f"{{{string_literal(port.name)}, {numbers}, {{{sizes}}}}}, /* {port.dtype.name} */"

    return "".join(f"    {describe(port)} \\\n" for port in ports)


def _offset_macros(bundle: Bundle, regions: Regions, rest_of_header: str) -> Iterator[str]:
    ports = (*bundle.interface.inputs, *bundle.interface.outputs)
    defined = re.findall(r"#define (\w+)", rest_of_header)
    reserved = {*defined, *exported_names(bundle.name), f"{bundle.name}_context"}
    macros = distinct((f"{bundle.name.upper()}_{c_name(port.name)}" for port in ports), reserved)
    for macro, port, offset in zip(macros, ports, regions.mutable, strict=False):
        yield f"#define {macro} {offset} /* {string_literal(port.name)} */"
