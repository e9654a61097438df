"""The operator `quantized_linear`. It takes `col_scale` as a layer keeps it: f32 numbers in an int32 tensor."""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from kreg._call import Settings
from kreg._quantized import QUANTIZED
from kreg._view import LayoutError
from kreg._weights import Form, QuantizedWeights
from kreg.torch._operator import needs_dispatcher
from kreg.torch._precision import never
from kreg.torch._products import matmul
from kreg.torch._runner import Lowered, Tensors, lowered, runner


def aligned(tensor: Tensor) -> Tensor:
    """Bytes that are mapped from a file may start anywhere."""
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def _lower(tensors: Tensors, settings: Settings) -> Lowered:
    tensors = tensors._replace(b=aligned(tensors.b), others={k: aligned(v) for k, v in tensors.others.items()})
    # The fast kernels read the inputs along their rows.
    x = tensors.a if tensors.a.ndim == 0 or tensors.a.stride(-1) == 1 else tensors.a.contiguous()
    try:
        return lowered(QUANTIZED, tensors._replace(a=x), settings)
    except LayoutError:
        return lowered(QUANTIZED, tensors.with_factors(x.contiguous(), tensors.b.contiguous()), settings)


_run = runner(_lower, never)


def product(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    offsets: Tensor | None,
    col_scale: Tensor | None,
    bias: Tensor | None,
    form: str,
    keys: Settings = (),
    residual: Tensor | None = None,
) -> Tensor:
    scale = None if col_scale is None else col_scale.view(torch.float32)
    if offsets is None:
        return _run(x, codes, bias, (("form", form), *keys), residual, scale, b_group_scales=scales)
    return _run(x, codes, bias, (("form", form), *keys), residual, scale, b_group_scales=scales, b_group_offsets=offsets)


def _refuse_forward_mode() -> None:
    if forward_ad._current_level >= 0 and forward_ad._is_fwd_grad_enabled():
        raise NotImplementedError("a product by quantised weights has no forward mode: use the dequantised weights")


@torch.library.custom_op("kreg::quantized_linear", mutates_args=())
def _linear(
    x: Tensor, codes: Tensor, scales: Tensor, offsets: Tensor | None, col_scale: Tensor | None, bias: Tensor | None, form: str
) -> Tensor:
    _refuse_forward_mode()
    return product(x, codes, scales, offsets, col_scale, bias, form)


@torch.library.custom_op("kreg::dequantize", mutates_args=())
def _dequantize(
    codes: Tensor, scales: Tensor, offsets: Tensor | None, col_scale: Tensor | None, form: str, dtype: torch.dtype
) -> Tensor:
    """The weights as an (inputs, outputs) matrix, for the gradient."""
    if codes.is_cuda:  # the product itself expands them, without a trip to the host
        identity = torch.eye(Form.parse(form).k, dtype=dtype, device=codes.device)
        return product(identity, codes, scales, offsets, col_scale, None, form)
    factors = None if col_scale is None else col_scale.view(torch.float32)
    return QuantizedWeights(form, codes, scales, offsets, factors).dequantize().to(dtype).t()


def _fake_linear(x: Tensor, *rest: Any) -> Tensor:
    form = Form.parse(rest[-1])
    torch._check(x.shape[-1] == form.k, lambda: f"x: must end in an axis of {form.k}, but has shape {tuple(x.shape)}")
    return x.new_empty((*x.shape[:-1], form.n))


def _fake_dequantize(codes: Tensor, *rest: Any) -> Tensor:
    n, k = Form.parse(rest[-2])[:2]
    return codes.new_empty_strided((k, n), (n, 1) if codes.is_cuda else (1, k), dtype=rest[-1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:5])
    ctx.form = inputs[-1]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    of_x = of_bias = None
    if ctx.needs_input_grad[0]:
        of_x = matmul(grad, torch.ops.kreg.dequantize(*ctx.saved_tensors, ctx.form, grad.dtype).t())
    if ctx.needs_input_grad[5]:
        of_bias = grad.reshape(-1, grad.shape[-1]).sum(0)
    return of_x, None, None, None, None, of_bias, None


_linear.register_fake(_fake_linear)
_linear.register_autograd(_backward, setup_context=_save)
_dequantize.register_fake(_fake_dequantize)
OPERATOR = torch.ops.kreg.quantized_linear.default


def quantized_linear(
    x: Tensor, codes: Tensor, scales: Tensor, offsets: Tensor | None, col_scale: Tensor | None, bias: Tensor | None, form: str
) -> Tensor:
    _refuse_forward_mode()
    needs_grad = is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad))
    if needs_grad or is_dynamo_compiling() or _are_functorch_transforms_active() or needs_dispatcher(x, codes, bias):
        # As one matrix, which is how a compiler knows a linear layer.
        rows: Tensor = OPERATOR(x.reshape(-1, x.shape[-1]), codes, scales, offsets, col_scale, bias, form)
        return rows.view(*x.shape[:-1], rows.shape[-1])
    return product(x, codes, scales, offsets, col_scale, bias, form)
