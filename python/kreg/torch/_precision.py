"""PyTorch's switches for precision: autocast and TF32."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled

from kreg._call import Settings
from kreg._view import TYPES

FLOAT_TYPES = frozenset((torch.float16, torch.bfloat16, torch.float32, torch.float64))
_TYPE_NAMES = {f"torch.{element.dtype}": element.name for element in TYPES if element.dlpack}


def autocast(x: Tensor, w: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """The operands as PyTorch's own products and convolutions would get them."""
    if not _is_any_autocast_enabled():
        return x, w, bias
    device_type = "cuda" if x.is_cuda else "cpu"
    if not torch.is_autocast_enabled(device_type):
        return x, w, bias
    dtype = torch.get_autocast_dtype(device_type)
    return _lowered(x, dtype), _lowered(w, dtype), None if bias is None else _lowered(bias, dtype)


def _lowered(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype) if tensor.is_floating_point() and tensor.dtype != torch.float64 else tensor


def cast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if tensor is None else tensor.to(dtype)


def type_settings(x: Tensor, w: Tensor, allows_tf32: Callable[[], bool]) -> Settings:
    dtype = x.dtype
    if dtype not in FLOAT_TYPES:
        raise TypeError(f"kreg.torch takes real floating-point tensors of 16 bits or more, not {dtype}")
    if w.dtype is not dtype:
        raise TypeError(f"the two factors must have one dtype, not {dtype} and {w.dtype}")
    return (("type", "tf32"),) if dtype is torch.float32 and x.is_cuda and allows_tf32() else ()


@functools.cache
def output_settings(dtype: torch.dtype) -> Settings:
    if not dtype.is_floating_point or str(dtype) not in _TYPE_NAMES:
        raise TypeError(f"out_dtype: kreg.torch does not write {dtype}")
    return (("out_type", _TYPE_NAMES[str(dtype)]),)


# Since PyTorch 2.9, reading `allow_tf32` is an error once `fp32_precision` has been set.
_HAS_PRECISIONS = hasattr(torch.backends.cudnn, "conv")


def products_allow_tf32() -> bool:
    switches: Any = torch.backends.cuda.matmul
    return bool(switches.fp32_precision == "tf32" if _HAS_PRECISIONS else switches.allow_tf32)


def convolutions_allow_tf32() -> bool:
    switches: Any = torch.backends.cudnn
    return bool(switches.conv.fp32_precision == "tf32" if _HAS_PRECISIONS else switches.allow_tf32)


def never() -> bool:
    return False
