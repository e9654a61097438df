"""The operator `quantized_linear` and its gradient. They take `col_scale` as a layer keeps it, viewed as int32."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active
from torch.compiler import is_dynamo_compiling

from kreg._call import Settings
from kreg._quantized import QUANTIZED
from kreg._view import LayoutError
from kreg._weights import Form, QuantizedWeights
from kreg.torch._operator import define, is_in_forward_mode, needs_dispatcher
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


# The first arguments of the operators.
FACTORS = "Tensor x, Tensor codes, Tensor scales, Tensor? offsets, Tensor? col_scale, str form"


def product(
    factors: Sequence[Any],
    bias: Tensor | None = None,
    keys: Settings = (),
    residual: Tensor | None = None,
    scale: Tensor | None = None,
) -> Tensor:
    x, codes, scales, offsets, col_scale, form = factors
    if col_scale is not None:
        scale = col_scale.view(torch.float32) if scale is None else col_scale.view(torch.float32) * scale
    groups = {"b_group_scales": scales} if offsets is None else {"b_group_scales": scales, "b_group_offsets": offsets}
    return _run(x, codes, bias, (("form", form), *keys), residual, scale, **groups)


def fake_product(x: Tensor, *rest: Any) -> Tensor:
    if not x.is_meta and any(isinstance(each, Tensor) and each.is_meta for each in rest):
        # One such tensor brings a real call here, which would return memory that nothing wrote.
        raise ValueError(f"x: is on {x.device}, but the layer is on meta: load its state dict with assign=True")
    form = Form.parse(rest[4])
    torch._check(x.shape[-1] == form.k, lambda: f"x: must end in an axis of {form.k}, but has shape {tuple(x.shape)}")
    return x.new_empty((*x.shape[:-1], form.n))


def _refuse_forward_mode() -> None:
    if is_in_forward_mode():
        raise NotImplementedError("a product by quantised weights has no forward mode: use the dequantised weights")


def _linear(*arguments: Any) -> Tensor:
    _refuse_forward_mode()
    return product(arguments[:-1], arguments[-1])


def _expand(
    x: Tensor, codes: Tensor, scales: Tensor, offsets: Tensor | None, col_scale: Tensor | None, form: str
) -> Tensor:
    """The (outputs, inputs) matrix of the weights, with the type of `x`."""
    if x.is_cuda:  # the product itself expands them, without a trip to the host
        identity = torch.eye(Form.parse(form).k, dtype=x.dtype, device=x.device)
        return product((identity, codes, scales, offsets, col_scale, form)).t()
    factors = None if col_scale is None else col_scale.view(torch.float32)
    return QuantizedWeights(form, codes, scales, offsets, factors).dequantize().to(x.dtype)


def _input_grad(grad: Tensor, *weights: Any) -> Tensor:
    with torch.autocast(grad.device.type, enabled=False):  # compiled code relies on the type that the fake declares
        return matmul(grad.detach(), _expand(grad, *weights))


def _fake_input_grad(grad: Tensor, *weights: Any) -> Tensor:
    return grad.new_empty((*grad.shape[:-1], Form.parse(weights[-1]).k))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:5])
    ctx.form = inputs[5]


def _linear_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad
    of_x = _INPUT_GRAD(grad, *ctx.saved_tensors, ctx.form) if needs[0] else None
    return of_x, *[None] * 5, grad.sum_to_size(grad.shape[-1]) if needs[6] else None


def _input_grad_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return QUANTIZED_LINEAR(grad, *ctx.saved_tensors, ctx.form, None), *[None] * 5


QUANTIZED_LINEAR = define(f"quantized_linear({FACTORS}, Tensor? bias)", _linear, fake_product)
_INPUT_GRAD = define(f"quantized_linear_grad({FACTORS})", _input_grad, _fake_input_grad)
torch.library.register_autograd(QUANTIZED_LINEAR, _linear_backward, setup_context=_save)
torch.library.register_autograd(_INPUT_GRAD, _input_grad_backward, setup_context=_save)


def quantized_linear(factors: Sequence[Any], bias: Tensor | None) -> Tensor:
    _refuse_forward_mode()
    x, *weights = factors
    needs_grad = is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad))
    is_transformed = _are_functorch_transforms_active()
    if needs_grad and is_transformed:
        raise NotImplementedError("torch.func cannot differentiate a product by quantised weights: use torch.autograd")
    if needs_grad or is_transformed or is_dynamo_compiling() or needs_dispatcher(x, weights[0], bias):
        # As one matrix, which is how a compiler knows a linear layer.
        rows: Tensor = QUANTIZED_LINEAR(x.reshape(-1, x.shape[-1]), *weights, bias)
        return rows.view(*x.shape[:-1], rows.shape[-1])
    return product(factors, bias)
