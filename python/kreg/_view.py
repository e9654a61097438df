"""What a plan may know of an array: its device, type, shape, strides and alignment."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

Shape = tuple[int, ...]


class LayoutError(ValueError):
    """An array lies in memory in a way that kreg cannot use without a copy."""


class ElementType(NamedTuple):
    name: str
    dtype: str | None = None  # its name in the frameworks
    dlpack: tuple[int, int] | None = None  # code and bits


# Indexed by kreg_type.
TYPES = (
    ElementType("none"),
    ElementType("f16", "float16", (2, 16)),
    ElementType("bf16", "bfloat16", (4, 16)),
    ElementType("tf32", "float32"),
    ElementType("f32", "float32", (2, 32)),
    ElementType("f64", "float64", (2, 64)),
    ElementType("e4m3", "float8_e4m3fn", (10, 8)),
    ElementType("e5m2", "float8_e5m2", (12, 8)),
    ElementType("cf16", "complex32", (5, 32)),
    ElementType("cf32", "complex64", (5, 64)),
    ElementType("cf64", "complex128", (5, 128)),
    ElementType("s8", "int8", (0, 8)),
    ElementType("u8", "uint8", (1, 8)),
    ElementType("s4"),
    ElementType("u4"),
    ElementType("b1"),
    ElementType("s32", "int32", (0, 32)),
    ElementType("u32", "uint32", (1, 32)),
    ElementType("s64", "int64", (0, 64)),
    ElementType("u64", "uint64", (1, 64)),
    ElementType("e2m1"),
    ElementType("nf4"),
    ElementType("e8m0"),
)

TYPE_NUMBERS = {element.name: number for number, element in enumerate(TYPES)}

_TYPE_NAMES = {element.dlpack: element.name for element in TYPES}
# By DLPack's code, for the types that kreg lacks.
_OTHER_TYPE_NAMES = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    5: "complex{}",
    6: "bool",
    11: "float8_e4m3fnuz",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    17: "float4_e2m1fn",
}
# DLPack's device types: plain and pinned host memory, plain and managed CUDA memory.
_DEVICE_NAMES = {1: "cpu", 3: "cpu", 2: "cuda:{}", 13: "cuda:{}"}


def packed_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a gapless array whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@dataclass(frozen=True)
class View:
    name: str
    device: str
    type: str  # in TYPE_NUMBERS, unless kreg lacks it
    element_bytes: int
    shape: Shape
    strides: Shape  # in elements
    align: int
    read_only: bool

    @staticmethod
    @functools.lru_cache
    def decode(name: str, layout: bytes) -> "View":
        device_type, ordinal, code, bits, align, read_only, *axes = memoryview(layout).cast("q")
        if device_type not in _DEVICE_NAMES:
            raise ValueError(f"{name}: is neither on the CPU nor on a CUDA device")
        type_name = _TYPE_NAMES.get((code, bits)) or _OTHER_TYPE_NAMES.get(code, "DLPack's type {1}").format(bits, code)
        if bits % 8:
            raise TypeError(f"{name}: elements of {type_name} do not fill whole bytes")
        device = _DEVICE_NAMES[device_type].format(ordinal)
        shape, strides = tuple(axes[: len(axes) // 2]), tuple(axes[len(axes) // 2 :])
        return View(name, device, type_name, bits // 8, shape, strides, align, bool(read_only))

    @property
    def gpu(self) -> int | None:
        return None if self.device == "cpu" else int(self.device.removeprefix("cuda:"))

    def has_strides(self, strides: Shape) -> bool:
        """Whether `strides` reach the same elements as its own."""
        axes = zip(self.shape, self.strides, strides, strict=True)
        return 0 in self.shape or all(size == 1 or ours == theirs for size, ours, theirs in axes)

    @functools.cached_property
    def is_packed(self) -> bool:
        return self.has_strides(packed_strides(self.shape))

    def require_shape(self, shape: Shape) -> None:
        if self.shape != shape:
            raise ValueError(f"{self.name}: must have shape {shape}, not {self.shape}")

    def require_type(self, name: str) -> None:
        if self.type != name:
            raise TypeError(f"{self.name}: must be {name}, not {self.type}")

    def require_packed(self) -> None:
        if not self.is_packed:
            raise self.misfit("must be contiguous")

    def length(self) -> int:
        """Of a contiguous vector, which it must be."""
        if len(self.shape) != 1:
            raise ValueError(f"{self.name}: must be a vector, but has shape {self.shape}")
        self.require_packed()
        return self.shape[0]

    def require_aligned(self) -> None:
        number_bytes = self.element_bytes // 2 if self.type.startswith("cf") else self.element_bytes
        if self.align < number_bytes and 0 not in self.shape:
            raise LayoutError(f"{self.name}: must start at a multiple of {number_bytes} bytes: copy it")

    def require_writable(self) -> None:
        if self.read_only:
            raise ValueError(f"{self.name}: is read-only")

    def misfit(self, rule: str) -> LayoutError:
        return LayoutError(f"{self.name}: {rule}, but has shape {self.shape} and element strides {self.strides}")
