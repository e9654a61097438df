"""Arrays of any type as bytes in the host's memory, for the importers. DLPack would refuse many of them."""

from numbers import Real
from typing import TYPE_CHECKING, Any

from kreg._frameworks import FRAMEWORKS
from kreg._view import TYPE_NUMBERS, TYPES, Shape

if TYPE_CHECKING:
    from kreg._native import Memory

_TYPE_OF_DTYPE = {element.dtype: element.name for element in TYPES if element.name != "tf32"} | {
    "float8_e8m0fnu": "e8m0",
    "float4_e2m1fn_x2": "u8",
}


def dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def type_number(name: str, array: Any) -> int:
    if dtype_name(array) not in _TYPE_OF_DTYPE:
        raise TypeError(f"{name}: kreg has no type for {dtype_name(array)}")
    return TYPE_NUMBERS[_TYPE_OF_DTYPE[dtype_name(array)]]


def memory_of(array: Any) -> "Memory":
    """Of a result of `Host.fetch` or `Host.empty`, or of None."""
    if array is None:
        return 0, 0
    return array.data_ptr() if hasattr(array, "data_ptr") else array.ctypes.data, array.nbytes


class Host:
    """The way between the host's memory and the framework and device of one array."""

    def __init__(self, beside: Any) -> None:
        self._beside = beside
        self._framework = FRAMEWORKS[type(beside)]
        self._module = self._framework.module

    def fetch(self, name: str, array: Any) -> Any:
        """A contiguous array on the host, which is a copy only if it must be. A number becomes an f32."""
        if isinstance(array, Real):
            number = self.empty((), "float32")
            number[...] = float(array)
            return number
        if not isinstance(array, self._framework.array_type):
            raise TypeError(f"{name}: {self._framework.stranger(array)}")
        if self._module.__name__ == "torch":
            has_data = array.layout is self._module.strided and not array.is_meta
            if not has_data or type(array.detach()) is not self._module.Tensor:
                raise TypeError(f"{name}: must be a plain, dense tensor that has data")
            return array.detach().resolve_neg().cpu().contiguous()
        return array.get() if self._module.__name__ == "cupy" else self._module.require(array, requirements="CA")

    def empty(self, shape: Shape, dtype: str) -> Any:
        if self._module.__name__ == "torch":
            return self._module.empty(shape, dtype=getattr(self._module, dtype), device="cpu")
        import numpy  # CuPy needs it too

        return numpy.empty(shape, dtype)

    def send(self, array: Any) -> Any:
        if self._module.__name__ == "cupy":
            with self._beside.device:
                return self._module.asarray(array)
        return array.to(self._beside.device) if self._module.__name__ == "torch" else array
