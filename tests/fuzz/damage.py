"""Damaged copies of the tests' own models must give a result or a `castiron.Error`, and soon."""

import resource
from contextlib import suppress
from functools import cache

import caffe2_support
import onnx
from behaviour.test_models import MODELS, read_case
from google.protobuf.descriptor import FieldDescriptor

import castiron
from castiron.frontends.caffe2.schema import NetDef
from fuzz.isolation import fault_of
from support import Random

_MEMORY_BYTES = 6 * 2**30
_INTEGERS = (
    0,
    1,
    -1,
    2,
    3,
    -2,
    7,
    33,
    1000,
    2**20,
    2**31 - 1,
    -(2**31),
    2**40,
    2**63 - 1,
    -(2**63),
)
_FLOATS = (0.0, -1.0, 1e-30, 1e30, float("inf"), float("nan"))


@cache
def corpus():
    """Each model's files, with the class of their messages, and its feed."""
    cases = [
        ({"model.onnx": model.SerializeToString()}, onnx.ModelProto, feeds[0])
        for model, feeds in map(read_case, MODELS)
    ]
    others = [
        (
            {k: x for k, x in files.items() if k.endswith(".pb")},
            NetDef,
            caffe2_support.arrays(name, "inputs"),
        )
        for name, files in sorted(caffe2_support.recorded().items())
        if "predict_net.pb" in files
        and "init_net.pb" in files
        and len(files["init_net.pb"]) < 2**16
    ]
    return cases, others


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for each in value if field.is_repeated else [value]:
                yield from _fields(each)


def _damage_field(random, root):
    places = list(_fields(root))
    message, field = random.choice(*places)
    value = getattr(message, field.name)
    how = random.choice("change", "change", "change", "drop", "repeat")
    position = random.choice(*range(len(value))) if field.is_repeated else None
    if field.is_repeated and how == "repeat":
        value.append(value[position])
    elif how == "drop" or field.message_type:
        value.pop(position) if field.is_repeated else message.ClearField(field.name)
    else:
        new = _other_value(random, field, value[position] if field.is_repeated else value, places)
        with suppress(ValueError):  # It is out of the field's range.
            value.__setitem__(position, new) if field.is_repeated else setattr(
                message, field.name, new
            )


def _other_value(random, field, old, places):
    if field.type == FieldDescriptor.TYPE_STRING:  # Another name or operator of this model.
        message, _ = random.choice(*(place for place in places if place[1] is field))
        found = getattr(message, field.name)
        return random.choice(*found) if field.is_repeated else found
    if field.type == FieldDescriptor.TYPE_BYTES:
        number = random.choice(*_INTEGERS).to_bytes(8, "little", signed=True)
        return random.choice(number + old[8:], old[:-8] + number, _damage_bytes(random, old))
    return random.choice(*(_FLOATS if isinstance(old, float) else _INTEGERS))


def _damage_bytes(random, content):
    at, byte = int(random.integers((), 0, len(content))), random.integers(1, 0, 255, "u1").tobytes()
    return content[:at] + random.choice(b"", *[byte + content[at + 1 :]] * 4, content[at + 1 :])


def _load_and_run(source, feed):
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    with suppress(castiron.Error):
        model = castiron.compile(source, cache=False)
        model.run({x.name: feed[x.name] for x in model.inputs if x.name in feed}, timeout=2)


def trial(seed, folder):
    """A report, or nothing. The files of a failure are left in `folder`."""
    random = Random(seed)
    cases = corpus()[seed % 2]
    files, kind, feed = cases[random.choice(*range(len(cases)))]
    victim = random.choice(*files, *[name for name in files if name != "init_net.pb"])
    if random.choice(True, False, False, False):
        content = _damage_bytes(random, files[victim])
    else:
        message = kind.FromString(files[victim])
        for _ in range(random.choice(1, 1, 2, 3)):
            if message.ListFields():
                _damage_field(random, message)
        content = message.SerializeToString()
    (place := folder / str(seed)).mkdir()
    for name, data in (files | {victim: content}).items():
        (place / name).write_bytes(data)
    fault = fault_of(_load_and_run, place / victim if kind is onnx.ModelProto else place, feed)
    return fault and f"{fault}\nin {place}"
