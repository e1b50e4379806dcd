"""Caffe2's protobuf messages, described in code so that nothing needs generating."""

from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any
"""The classes exist only at run time."""

# Each field is its number, name and type, with * if it repeats. The parsers skip all other fields,
# which say where and how to run an operator, or hold what no supported operator takes.
_MESSAGES = {
    "NetDef": "2 op OperatorDef*, 7 external_input string*, 8 external_output string*",
    "OperatorDef": "1 input string*, 2 output string*, 3 name string, 4 type string, "
    "5 arg Argument*",
    "Argument": "1 name string, 2 f float, 3 i int64, 4 s bytes, 5 floats float*, 6 ints int64*, "
    "7 strings bytes*, 8 n NetDef",
}


def _net_class() -> Message:
    file = descriptor_pb2.FileDescriptorProto(name="caffe2.proto", package="caffe2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, type in map(str.split, fields.split(",")):
            field = message.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if type.endswith("*") else field.LABEL_OPTIONAL
            if (type := type.removesuffix("*")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".caffe2.{type}"
            else:
                field.type = getattr(field, f"TYPE_{type.upper()}")
    pool = descriptor_pool.DescriptorPool()  # Our own, so that Caffe2 itself can be imported too.
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe2.NetDef"))


NetDef: Message = _net_class()
