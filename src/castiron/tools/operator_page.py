"""`python -m castiron.tools.operator_page > docs/operators.md`"""

import itertools
from collections.abc import Iterator

from castiron.frontends.caffe2.nets import CONTROL
from castiron.frontends.caffe2.registry import LOWERINGS as CAFFE2_LOWERINGS
from castiron.frontends.onnx.registry import NEWEST_OPSETS, find_lowering
from castiron.frontends.onnx.support import is_supported, known_operators

_INTRODUCTION = """\
# Operators

This page is generated from the registry by `python -m castiron.tools.operator_page`. An operator is
supported in every opset that has it, unless the page says otherwise. Those marked * are built from
ONNX's own definition of them. [Models](models.md) lists the attributes that are refused.
"""


def lines() -> Iterator[str]:
    yield _INTRODUCTION
    for domain, group in itertools.groupby(known_operators().items(), lambda item: item[0][0]):
        supported, unsupported = [], []
        for (_, name), opsets in group:
            missing = [opset for opset in opsets if not is_supported(domain, name, opset)]
            mark = "" if find_lowering(domain, name, opsets[-1]) else "\\*"
            if len(missing) == len(opsets):
                unsupported.append(name)
            else:
                supported.append(name + mark + (f" (not in opsets {missing})" if missing else ""))
        yield f"## {domain or 'ai.onnx'}, up to opset {NEWEST_OPSETS[domain]}\n"
        yield ", ".join(supported) + "\n"
        if unsupported:
            yield f"Not supported: {', '.join(unsupported)}.\n"
    yield "## Caffe2\n"
    yield ", ".join(sorted([*CAFFE2_LOWERINGS, *CONTROL])) + "\n"


if __name__ == "__main__":
    print(*lines(), sep="\n", end="")
