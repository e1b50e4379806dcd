"""The Caffe2 frontend."""

from castiron.frontends.caffe2.boundary import Caffe2Model
from castiron.frontends.caffe2.nets import is_net

__all__ = ["Caffe2Model", "is_net"]
