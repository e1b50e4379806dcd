"""`OrtValue`: a box around a value that castiron takes or gives."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from castiron.base.arrays import aligned_empty
from castiron.base.dtypes import Array, DType
from castiron.ort.descriptions import tensor_type
from castiron.ort.providers import check_device


def dtype_for(element_type: Any) -> DType:
    """From a NumPy type or ONNX's number for one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)  # type: ignore[no-any-return]
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(element_type)


def unboxed(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value


class OrtValue:
    __slots__ = ("__weakref__", "_value")

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """It shares the memory of a contiguous array."""
        check_device(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, array: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        dtype = dtype_for(int(onnx_element_type))
        # ONNX Runtime packs types of under 8 bits, which NumPy keeps in a byte each.
        packed = any(f"{kind}{bits}" in dtype.name for kind in ("int", "float") for bits in "24")
        if packed or dtype.itemsize != array.itemsize:
            raise RuntimeError(f"an array of {array.dtype} cannot be read as {dtype}")
        return cls.ortvalue_from_numpy(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        check_device(device_type)
        return cls(aligned_empty(tuple(shape), dtype_for(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise RuntimeError("this OrtValue holds no tensor")
        return self._value

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def data_type(self) -> str:
        return tensor_type(self.numpy().dtype)

    def element_type(self) -> int:
        from onnx import helper

        return helper.np_dtype_to_tensor_dtype(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        elements = self._value
        return isinstance(elements, list) and all(isinstance(x, np.ndarray) for x in elements)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        old, new = self.numpy(), np.asarray(data)
        if (new.dtype, new.size) != (old.dtype, old.size):
            raise RuntimeError(f"it holds {old.size} of {old.dtype}, not {new.size} of {new.dtype}")
        old[...] = new.reshape(old.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    @property
    def _ortvalue(self) -> NoReturn:
        """What the real `SessionOptions.add_initializer` and its like look for."""
        raise RuntimeError("castiron's OrtValue cannot be passed to ONNX Runtime's native code")
