"""`grouped_mm`, the products of a mixture of experts."""

from typing import Any

import torch
from torch import Tensor

from kreg._call import Settings
from kreg.torch import _aten
from kreg.torch._autograd import Gradients
from kreg.torch._fallback import obstacle
from kreg.torch._operator import define_with_fallback
from kreg.torch._precision import FLOAT_TYPES, output_settings

GROUPED_TYPES = FLOAT_TYPES | {torch.int32}
_ALIGNED_ROWS = 8  # 16 bytes of the narrowest type


def grouped_mm(
    x: Tensor,
    w: Tensor,
    offsets: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *,
    offs: Tensor | None = None,
) -> Tensor:
    """As `torch._grouped_mm`: expert e multiplies `x[offsets[e - 1] : offsets[e]]` by `w[e]`, and adds `bias[e]`.

    `offs` is PyTorch's name for `offsets`.
    """
    if offs is not None and offsets is not None:
        raise TypeError("offs: is another name for offsets, which were given too")
    offsets = offsets if offs is None else offs
    operator = _on_pytorch if obstacle(x, w, offsets, bias, dtypes=None) else GROUPED_MM
    return operator(x, w, offsets, bias, out_dtype)


def _check(x: Tensor, w: Tensor, offsets: Tensor | None, bias: Tensor | None) -> None:
    axes = x.ndim, w.ndim
    if not set(axes) <= {2, 3}:
        raise ValueError(f"x and w must each have 2 or 3 axes, not {x.ndim} and {w.ndim}")
    if (offsets is None) != (axes == (3, 3)):
        raise ValueError("offsets: must be given if x or w has 2 axes, and only then")
    if offsets is None and x.shape[0] != w.shape[0]:
        raise ValueError(f"x and w must have as many matrices, not {x.shape[0]} and {w.shape[0]}")
    if offsets is not None and offsets.dtype is not torch.int32:
        raise TypeError(f"offsets: must be torch.int32, not {offsets.dtype}")
    if bias is not None and axes != (2, 3):
        raise ValueError("bias: needs an x of 2 axes and a w of 3")
    if x.dtype not in FLOAT_TYPES or w.dtype is not x.dtype:
        raise TypeError(f"x and w must have one floating-point dtype of 16 bits or more, not {x.dtype} and {w.dtype}")


def _check_sizes(x: Tensor, w: Tensor, offsets: Tensor | None) -> None:
    """The plan would refuse these too, but under the names of `kreg.matmul`."""
    if x.shape[-1] != w.shape[-2]:
        raise ValueError(f"x and w do not multiply: {tuple(x.shape)} and {tuple(w.shape)}")
    if offsets is not None:
        experts = x.shape[:-2] or w.shape[:-2] or (offsets.numel(),)
        if offsets.shape != experts:
            raise ValueError(f"offsets: must have shape {tuple(experts)}, not {tuple(offsets.shape)}")


def on_kreg(
    x: Tensor,
    w: Tensor,
    offsets: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    epilogue: Settings = (),
) -> Tensor:
    _check(x, w, offsets, bias)
    _check_sizes(x, w, offsets)
    keys = epilogue + output_settings(out_dtype or x.dtype)
    if offsets is None:
        return _aten.exact_product(x, w, None, keys)
    if x.ndim == 3:  # the offsets cut the columns
        return on_kreg(w.mT, x.mT, offsets, None, out_dtype).mT.contiguous()
    rows = x.contiguous() if w.ndim == 3 and x.stride(1) != 1 else x
    return _aten.exact_product(rows, w, bias, keys, ends=offsets)


def _on_pytorch(
    x: Tensor,
    w: Tensor,
    offsets: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    result = torch._grouped_mm(x, w, offsets, None, out_dtype)
    if bias is None:
        return result
    _check(x, w, offsets, bias)
    assert offsets is not None
    if bias.shape != (len(w), w.shape[2]):
        raise ValueError(f"bias: must have shape {(len(w), w.shape[2])}, not {tuple(bias.shape)}")
    experts = torch.bucketize(torch.arange(len(x), device=x.device), offsets[:-1], right=True)
    return result.add_(bias[experts])


def _fake(
    x: Tensor,
    w: Tensor,
    offsets: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    _check(x, w, offsets, bias)
    experts = (x if offsets is None else offsets).shape[:1] if x.ndim == w.ndim else ()
    return x.new_empty((*experts, x.shape[-2], w.shape[-1]), dtype=out_dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, w, offsets, _, _ = inputs
    ctx.save_for_backward(x if w.requires_grad else None, w if x.requires_grad else None, offsets)
    ctx.dtype, ctx.is_transposed = x.dtype, w.stride(-1) != 1


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    """Each gradient is another form of the same product."""
    x, w, offsets = ctx.saved_tensors
    needs = ctx.needs_input_grad  # it leaves out the arguments that kept their defaults
    grad = grad.to(ctx.dtype)
    grad_x = GROUPED_MM(grad, w.mT, offsets) if needs[0] else None
    grad_w = grad_bias = None
    if needs[1]:  # in the weights' own layout, which spares autograd a copy
        grad_w = GROUPED_MM(grad.mT, x, offsets).mT if ctx.is_transposed else GROUPED_MM(x.mT, grad, offsets)
    if any(needs[3:]):
        grad_bias = GROUPED_MM(grad.new_ones(len(grad), _ALIGNED_ROWS).mT, grad, offsets)[:, 0]
    return (grad_x, grad_w, None, grad_bias, None)[: len(needs)]


GROUPED_MM = define_with_fallback(
    "grouped_mm(Tensor x, Tensor w, Tensor? offsets=None, Tensor? bias=None, ScalarType? out_dtype=None)",
    on_kreg,
    _on_pytorch,
    _fake,
)
torch.library.register_autograd(GROUPED_MM, _backward, setup_context=_save)
