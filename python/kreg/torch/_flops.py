"""The arithmetic of operators, as `FlopCounterMode` counts it: two for each product and none for a bias."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry, register_flop_formula

Sizes = Sequence[int]


def _product(a: Sizes, *_: object, out_shape: Sizes, **__: object) -> int:
    return 2 * math.prod(out_shape) * a[-1]


def _convolution(y: Sizes, w: Sizes) -> int:
    """In every pass, each element of `y` meets one whole filter."""
    return 2 * math.prod(y) * math.prod(w[1:])


def _grouped(x: Sizes, w: Sizes, *_: object, **__: object) -> int:
    """Offsets share one axis out among the experts, who then do one product's work together."""
    return 2 * math.prod(x if len(w) == 3 else x[-2:]) * w[-1]


def register_formulas() -> None:
    operators = torch.ops.kreg
    products = [operators.linear, operators.matmul, operators.quantized_linear, operators.scaled_mm]
    register_flop_formula(products)(_product)
    register_flop_formula(operators.grouped_mm)(_grouped)
    register_flop_formula(operators.conv)(lambda x, w, *_, out_shape, **__: _convolution(out_shape, w))
    register_flop_formula(operators.conv_transpose)(lambda y, w, *_, **__: _convolution(y, w))
    register_flop_formula(operators.conv_weight_grad)(lambda x, dy, *_, out_shape, **__: _convolution(dy, out_shape))


def _attention(query: Tensor, key: Tensor, value: Tensor, *_: object) -> int:
    return 2 * int(math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _of_factors(a: Tensor, b: Tensor, *_: object) -> int:
    return 2 * int(a.numel() * (b.shape[-1] if b.ndim > 1 else 1))


def _after_addend(_: Tensor, *rest: Any) -> int:
    return _of_factors(*rest)


def _of_weights(x: Tensor, *weights: Tensor) -> int:
    return 2 * int(x.numel() // x.size(-1) * sum(weight.numel() for weight in weights))


def _convolution_backward(grad: Tensor, x: Tensor, w: Tensor, *rest: Any) -> int:
    transposed, wanted = rest[4], rest[-1]
    return _convolution((x if transposed else grad).shape, w.shape) * int(sum(wanted[:2]))


_ATTENTIONS = [
    f"_scaled_dot_product_{kind}"
    for kind in ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
]

# PyTorch has no formula for these, or one that ignores groups, or that refuses an out_dtype or heads that share keys.
_MORE_FORMULAS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("dot", "vdot", "mv", "_int_mm", "bmm"), _of_factors),
    **dict.fromkeys(("addmv", "addmv_", "addmm", "addmm_", "_addmm_activation"), _after_addend),
    **dict.fromkeys(("addbmm", "addbmm_", "baddbmm", "baddbmm_"), _after_addend),
    "_grouped_mm": lambda x, w, *_: _grouped(x.shape, w.shape),
    "convolution_backward": _convolution_backward,
    "kreg_inductor::matmul": _of_factors,
    "kreg_inductor::conv_grad": lambda grad, x, w, *rest: _convolution((x if rest[5] else grad).shape, w.shape),
    "_native_multi_head_attention": lambda *args: _of_weights(args[0], args[5], args[7]),
    "_transformer_encoder_layer_fwd": lambda *args: _of_weights(args[0], args[3], args[5], args[14], args[16]),
    **dict.fromkeys(_ATTENTIONS, _attention),
    **{f"{name}_backward": lambda _, *args: _attention(*args) * 5 // 2 for name in _ATTENTIONS},
}


def flops_of(operator: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> int:
    """0 where no formula is known."""
    packet = getattr(operator, "overloadpacket", None)
    name = operator.name().partition(".")[0]
    try:
        if name == "kreg_inductor::conv":
            return _convolution((args[0] if args[6] else result).shape, args[1].shape)
        if formula := _MORE_FORMULAS.get(name.removeprefix("aten::")):
            return formula(*args)
        kwargs = {name: value for name, value in kwargs.items() if name != "out"}
        return int(flop_registry[packet](*args, **kwargs, out_val=result)) if packet in flop_registry else 0
    except (RuntimeError, AssertionError):  # a nested tensor has no shape, and PyTorch's formulas refuse some calls
        return 0
