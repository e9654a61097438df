"""The operators that compiled code calls. Each takes tensors with any strides, and runs on PyTorch if kreg refuses."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor.ir import ExternKernel, IRNode
from torch._inductor.lowering import cat, make_fallback, pointwise_cat, register_lowering
from torch.nn import functional

from kreg._call import Settings, Value
from kreg.torch import _aten, _grouped, _quantized
from kreg.torch._aten import Geometry
from kreg.torch._fallback import REFUSALS, because

_ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "none": lambda x, _: x,
    "relu": lambda x, _: x.relu(),
    "relu6": lambda x, _: x.clamp(0, 6),
    "leaky_relu": functional.leaky_relu,
    "sigmoid": lambda x, _: x.sigmoid(),
    "silu": lambda x, _: functional.silu(x),
    "hardsigmoid": lambda x, _: functional.hardsigmoid(x),
    "hswish": lambda x, _: functional.hardswish(x),
    "gelu": lambda x, _: functional.gelu(x),
    "gelu_tanh": lambda x, _: functional.gelu(x, approximate="tanh"),
}
_DEFAULTS = {"activation": "none", "slope": 0, "residual_last": False, "alpha": 1, "beta": 1}

# kreg's kernels for a network's first layer read so few channels in any layout.
_MOST_STEM_CHANNELS = 4


@functools.lru_cache
def _keys(activation: str, slope: float, residual_last: bool, alpha: float = 1, beta: float = 1) -> Settings:
    values: tuple[Value, ...] = (activation, slope, residual_last, alpha, beta)
    return tuple((key, value) for key, value in zip(_DEFAULTS, values, strict=True) if value != _DEFAULTS[key])


def _finish_on_pytorch(sums: Tensor, channel_axis: int, epilogue: Sequence[Any]) -> Tensor:
    bias, scale, residual, activation, slope, residual_last = epilogue
    shape = [-1] + [1] * (sums.ndim - 1 - channel_axis)
    result = sums.to(torch.promote_types(sums.dtype, torch.float32))
    if scale is not None:
        result = result * scale.reshape(shape)
    if bias is not None:
        result = result + bias.reshape(shape)
    if residual is not None and not residual_last:
        result = result + residual
    result = _ACTIVATIONS[activation](result, slope)
    return result + residual if residual_last else result


def _empty(beside: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    order = [0, *range(2, len(shape)), 1] if channels_last else list(range(len(shape)))
    return torch.empty_permuted(shape, order, dtype=beside.dtype, device=beside.device)


def _fake_matmul(a: Tensor, b: Tensor, dtype: torch.dtype, *_: object) -> Tensor:
    return a.new_empty((*a.shape[:-1], b.shape[-1]), dtype=dtype)


def _matmul(a: Tensor, b: Tensor, dtype: torch.dtype, alpha: float, beta: float, *epilogue: Any) -> Tensor:
    """`dtype` is that of the factors, or f32."""
    bias, scale, residual, activation, slope, residual_last = epilogue
    keys = _keys(activation, slope, residual_last, alpha, beta)
    try:
        return _aten.product(a, b, bias, keys if dtype is a.dtype else (*keys, ("out_type", "f32")), residual, scale)
    except REFUSALS as refusal:
        with because(refusal):
            add_product = torch.addmm if a.ndim == 2 else torch.baddbmm
            sums = add_product(a.new_empty((), dtype=dtype), a.to(dtype), b.to(dtype), beta=0, alpha=alpha)
    scaled = None if residual is None else beta * residual
    result = _finish_on_pytorch(sums, a.ndim - 1, (bias, scale, scaled, activation, slope, residual_last))
    return _fake_matmul(a, b, dtype).copy_(result)


def _fake_gated_matmul(a: Tensor, b: Tensor, *_: object) -> Tensor:
    return a.new_empty((*a.shape[:-1], b.shape[-1] // 2))


def _gated_matmul(a: Tensor, b: Tensor, ends: Tensor | None, bias: Tensor | None, gate: str, activation: str) -> Tensor:
    keys = (("gate", gate), ("activation", activation))
    try:
        return _aten.exact_product(a, b, bias, keys) if ends is None else _grouped.on_kreg(a, b, ends, bias, None, keys)
    except REFUSALS:  # the product alone may still have a kernel
        if ends is None:
            both = _matmul(a, b, a.dtype, 1, 1, bias, None, None, "none", 0, False)
        else:
            both = _grouped.GROUPED_MM(a, b, ends, bias)
    return _gate_on_pytorch(both, gate, activation)


def _gate_on_pytorch(both: Tensor, gate: str, activation: str) -> Tensor:
    gates, ups = both.chunk(2, -1) if gate == "halves" else (both[..., ::2], both[..., 1::2])
    return torch.mul(_ACTIVATIONS[activation](gates, 0), ups, out=both.new_empty(ups.shape))


def _fake_quantized_matmul(*arguments: Any) -> Tensor:
    both = _quantized.fake_product(*arguments)
    return both if arguments[6] == "none" else both.new_empty(both.shape[0], both.shape[1] // 2)


def _quantized_matmul(*arguments: Any) -> Tensor:
    factors, gate, epilogue = arguments[:6], arguments[6], arguments[7:]
    bias, scale, residual, *numbers = epilogue
    try:
        return _quantized.product(factors, bias, (*_keys(*numbers), ("gate", gate)), residual, scale)
    except NotImplementedError:  # the product alone may still have a kernel
        if gate != "none":
            return _gate_on_pytorch(_quantized.product(factors, bias), gate, numbers[0])
        sums = _quantized.product(factors)
    return sums.copy_(_finish_on_pytorch(sums, 1, epilogue))


def _fake_conv(x: Tensor, w: Tensor, channels_last: bool, *rest: Any) -> Tensor:
    return _empty(x, Geometry(*rest[:6]).result_shape(x.shape, w.shape), channels_last)


def _conv(x: Tensor, w: Tensor, channels_last: bool, *rest: Any) -> Tensor:
    geometry, epilogue = Geometry(*rest[:6]), rest[6:]
    bias, scale, residual, *numbers = epilogue
    try:
        return _aten.convolution(x, w, bias, geometry, channels_last, _keys(*numbers), residual, scale)
    except REFUSALS as refusal:
        with because(refusal):
            sums = torch.convolution(x, w, None, *geometry)
    return _empty(x, sums.shape, channels_last).copy_(_finish_on_pytorch(sums, 1, epilogue))


def _fake_conv_grad(grad: Tensor, x: Tensor, w: Tensor, channels_last: bool, of_weight: bool, *_: object) -> Tensor:
    return _empty(grad, w.shape if of_weight else x.shape, channels_last)


def _conv_grad(grad: Tensor, x: Tensor, w: Tensor, channels_last: bool, of_weight: bool, *geometry: Any) -> Tensor:
    try:
        return _aten.convolution_gradient(grad, x, w, Geometry(*geometry), channels_last, of_weight)
    except REFUSALS as refusal:
        with because(refusal):
            grads = torch.ops.aten.convolution_backward(grad, x, w, None, *geometry, (not of_weight, of_weight, False))
    return _fake_conv_grad(grad, x, w, channels_last, of_weight).copy_(grads[of_weight])


# These have Inductor lay the inputs out as the kernels read them, which costs nothing where it computes them itself.


def _stored(tensor: IRNode | None, channels_last: bool = False) -> IRNode | None:
    if tensor is None:
        return None
    tensor.realize()
    axes = len(tensor.get_size())
    ranks = [axes - 1, 0, *range(axes - 2, 0, -1)] if channels_last else list(range(axes - 1, -1, -1))
    return ExternKernel.require_stride_order(tensor, ranks)


Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _lay_out_factors(_: object, a: IRNode, b: IRNode, *rest: Any) -> Arguments:
    return (*[ExternKernel.require_stride1(ExternKernel.realize_input(factor)) for factor in (a, b)], *rest), {}


def _lay_out_matmul(node: object, *arguments: Any) -> Arguments:
    return _lay_out_factors(node, *arguments[:7], _stored(arguments[7]), *arguments[8:])


def _lay_out_quantized_matmul(_: object, x: IRNode, *rest: Any) -> Arguments:
    return (_stored(x), *rest[:8], _stored(rest[8]), *rest[9:]), {}


def _lay_out_conv(node: torch.fx.Node, x: IRNode, w: IRNode, channels_last: bool, *rest: Any) -> Arguments:
    inputs_last = channels_last and not is_plain_stem(node.args[0].meta["val"])
    inputs = _stored(x, inputs_last), _stored(w, inputs_last)
    return (*inputs, channels_last, *rest[:8], _stored(rest[8], channels_last), *rest[9:]), {}


def _lay_out_conv_grad(
    _: object, grad: IRNode, x: IRNode, w: IRNode, channels_last: bool, of_weight: bool, *geometry: Any
) -> Arguments:
    x, w = (_stored(x, channels_last), w) if of_weight else (x, _stored(w, channels_last))
    return (_stored(grad, channels_last), x, w, channels_last, of_weight, *geometry), {}


def is_plain_stem(x: Tensor) -> bool:
    channels, step = x.shape[1], x.stride(-1)
    return isinstance(channels, int) and channels <= _MOST_STEM_CHANNELS and isinstance(step, int) and step == 1


_LIBRARY = torch.library.Library("kreg_inductor", "DEF")
_EPILOGUE = "Tensor? bias, Tensor? scale, Tensor? residual, str activation, float slope, bool residual_last"
_GEOMETRY = "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] extra, SymInt groups"


def _define(signature: str, run: Callable[..., Tensor], fake: Callable[..., Tensor], lay_out: object) -> Any:
    name = _LIBRARY.define(f"{signature} -> Tensor")
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{_LIBRARY.ns}::{name}", fake, lib=_LIBRARY)
    operator = getattr(torch.ops.kreg_inductor, name).default
    make_fallback(operator, lay_out, warn=False)
    return operator


MATMUL = _define(
    f"matmul(Tensor a, Tensor b, ScalarType dtype, float alpha, float beta, {_EPILOGUE})",
    _matmul,
    _fake_matmul,
    _lay_out_matmul,
)
GATED_MATMUL = _define(
    "gated_matmul(Tensor a, Tensor b, Tensor? ends, Tensor? bias, str gate, str activation)",
    _gated_matmul,
    _fake_gated_matmul,
    _lay_out_factors,
)
QUANTIZED_MATMUL = _define(
    f"quantized_matmul({_quantized.FACTORS}, str gate, {_EPILOGUE})",
    _quantized_matmul,
    _fake_quantized_matmul,
    _lay_out_quantized_matmul,
)
CONV = _define(
    f"conv(Tensor x, Tensor w, bool channels_last, {_GEOMETRY}, {_EPILOGUE})", _conv, _fake_conv, _lay_out_conv
)
CONV_GRAD = _define(
    f"conv_grad(Tensor grad, Tensor x, Tensor w, bool channels_last, bool of_weight, {_GEOMETRY})",
    _conv_grad,
    _fake_conv_grad,
    _lay_out_conv_grad,
)


def _concatenate(vectors: list[Tensor]) -> Tensor:
    """PyTorch's own kernel copies many large vectors in one launch, at the speed of memory."""
    return torch.cat(vectors)


CONCATENATE = _define("concatenate(Tensor[] vectors)", _concatenate, _concatenate, None)

_LIBRARY.define("join(Tensor[] vectors) -> Tensor")
_LIBRARY.impl("join", torch.cat, "CompositeExplicitAutograd")
JOIN = torch.ops.kreg_inductor.join.default


@register_lowering(JOIN, type_promotion_kind=None)
def _join(vectors: list[IRNode]) -> IRNode:
    """On a GPU, one kernel with no branches computes them all. Inductor's own `cat` would launch one for each."""
    joined = pointwise_cat(vectors) if vectors[0].get_device().type == "cuda" else cat(vectors)
    joined.realize()
    return joined
