"""Builds Caffe2 models, and unpacks the recorded ones."""

import io
import tarfile
from functools import cache
from pathlib import Path

import numpy as np

from castiron.frontends.caffe2.schema import NetDef

_FILLS = {"float32": "", "int32": "Int", "int64": "Int64", "uint8": "ByteStringToUInt8"}


def op(kind, inputs, outputs, **arguments):
    """Names are separated by spaces."""
    operator = NetDef().op.add(type=kind, input=inputs.split(), output=outputs.split())
    for name, value in arguments.items():
        argument = operator.arg.add(name=name)
        if isinstance(value, NetDef):
            argument.n.CopyFrom(value)
        elif isinstance(value, str | bytes):
            argument.s = value.encode() if isinstance(value, str) else value
        elif np.ndim(value):
            elements = np.ravel(value)
            (argument.floats if elements.dtype.kind == "f" else argument.ints).extend(
                elements.tolist()
            )
        else:
            setattr(argument, "f" if isinstance(value, float) else "i", value)
    return operator


def net(*operators, inputs="", outputs=""):
    return NetDef(op=operators, external_input=inputs.split(), external_output=outputs.split())


def fill(name, x):
    values = x.tobytes() if x.dtype == "uint8" else x.ravel()
    return op(f"GivenTensor{_FILLS[x.dtype.name]}Fill", "", name, shape=x.shape, values=values)


def save(folder, *operators, inputs="", outputs="y", init=(), **weights):
    folder.mkdir(parents=True, exist_ok=True)
    predict = net(*operators, inputs=inputs, outputs=outputs)
    (folder / "predict_net.pb").write_bytes(predict.SerializeToString())
    fills = [*init, *(fill(name, x) for name, x in weights.items())]
    (folder / "init_net.pb").write_bytes(net(*fills).SerializeToString())
    return folder


@cache
def recorded():
    """The files of each case, by its name. Their results come from Caffe2 itself."""
    cases = {}
    for path in sorted(Path(__file__).with_name("caffe2").glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                case, _, file = member.name.partition("/")
                cases.setdefault(case, {})[file] = archive.extractfile(member).read()
    return cases


def unpack(case, parent):
    for file, content in recorded()[case].items():
        (path := parent / case / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return parent / case


def arrays(case, file):
    return dict(np.load(io.BytesIO(recorded()[case][f"{file}.npz"])))
