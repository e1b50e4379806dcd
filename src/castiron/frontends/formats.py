"""Picks the frontend for a source."""

from castiron.base.artifact import Variant
from castiron.base.errors import ModelError
from castiron.base.source import Caffe2Source, Source
from castiron.frontends.caffe2 import Caffe2Model, is_net
from castiron.frontends.onnx import OnnxModel


def read_model(source: Source, variant: Variant) -> OnnxModel | Caffe2Model:
    if isinstance(source, Caffe2Source):
        return Caffe2Model(source, variant)
    try:
        return OnnxModel(source, variant)
    except ModelError:
        if source.suffix in (".pb", ".pbtxt") and is_net(source):
            raise ModelError(
                f"{source.name} is one net of a Caffe2 model; give its folder, "
                "or both the predict net and the init net"
            ) from None
        raise
