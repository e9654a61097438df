"""`scaled_mm`, a product of fp8 factors with a scale for each tensor, row or block."""

from typing import Any

import torch
from torch import Tensor

from kreg._matmul import SCALED_BLOCK
from kreg.torch import _aten
from kreg.torch._fallback import obstacle
from kreg.torch._operator import define_with_fallback
from kreg.torch._precision import FLOAT_TYPES, output_settings

_FP8_TYPES = frozenset((torch.float8_e4m3fn, torch.float8_e5m2))
SCALED_TYPES = FLOAT_TYPES | _FP8_TYPES


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """As `torch._scaled_mm`: `(scale_a * a) @ (scale_b * b) + bias`, where a scale may cover a block of its factor."""
    tensors = a, b, scale_a, scale_b, bias, scale_result
    operator: Any = torch._scaled_mm if obstacle(*tensors, dtypes=None) else SCALED_MM
    return operator(*tensors, out_dtype, use_fast_accum)


def _blocks(length: int) -> int:
    return -(-length // SCALED_BLOCK)


def _scale_operands(scale_a: Tensor, scale_b: Tensor, m: int, n: int, k: int) -> tuple[dict[str, Tensor], int | None]:
    """By kreg's names, and the columns that share a block's scale. In PyTorch's layouts they need no copy."""
    if (scale_a.numel() == 1 or scale_a.shape == (m, 1)) and (scale_b.numel() == 1 or scale_b.shape == (1, n)):
        of_a = {"a_scale": scale_a} if scale_a.numel() == 1 else {"row_scale": scale_a[:, 0]}
        return of_a | ({"b_scale": scale_b} if scale_b.numel() == 1 else {"scale": scale_b[0]}), None
    groups = _blocks(k)
    if scale_a.shape not in ((m, groups), (_blocks(m), groups)) or scale_b.shape not in (
        (groups, n),
        (groups, _blocks(n)),
    ):
        raise ValueError(
            f"scale_a and scale_b must be single numbers, or have the shapes {(m, 1)} and {(1, n)}, or for blocks "
            f"{(m, groups)} and {(groups, _blocks(n))}, but have {tuple(scale_a.shape)} and {tuple(scale_b.shape)}"
        )
    of_rows = scale_a.mT if len(scale_a) == m else scale_a.mT.repeat_interleave(SCALED_BLOCK, 1)[:, :m]
    if scale_b.shape[1] == n:
        return {"a_group_scales": of_rows, "b_group_scales": scale_b}, 1
    return {"a_group_scales": of_rows, "b_group_scales": scale_b.mT}, SCALED_BLOCK


def on_kreg(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    if a.dtype not in _FP8_TYPES or b.dtype not in _FP8_TYPES:
        raise TypeError(f"a and b must be of float8_e4m3fn or float8_e5m2, not {a.dtype} and {b.dtype}")
    if scale_a.dtype is not torch.float32 or scale_b.dtype is not torch.float32:
        raise TypeError(f"scale_a and scale_b must be of torch.float32, not {scale_a.dtype} and {scale_b.dtype}")
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"a and b must each have 2 axes, not {a.ndim} and {b.ndim}")
    if scale_result is not None:
        raise NotImplementedError("scale_result means different things on PyTorch's devices")
    scales, group_columns = _scale_operands(scale_a, scale_b, a.shape[0], b.shape[1], a.shape[1])
    keys = (*output_settings(out_dtype or a.dtype), ("fast_accum", use_fast_accum))
    if group_columns:
        keys += (("group_columns", group_columns),)
    return _aten.exact_product(a, b, bias, keys, **scales)


def _fake(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    out_dtype = next((value for value in rest if isinstance(value, torch.dtype)), a.dtype)
    return a.new_empty((a.shape[0], b.shape[1]), dtype=out_dtype)


SCALED_MM = define_with_fallback(
    "scaled_mm(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias=None, Tensor? scale_result=None, "
    "ScalarType? out_dtype=None, bool use_fast_accum=False)",
    on_kreg,
    torch.ops.aten._scaled_mm.default,
    _fake,
)
