"""What `FlopCounterMode` counts for the operators: as for PyTorch's own, two for each product and none for a bias."""

import math
from collections.abc import Sequence

import torch
from torch.utils.flop_counter import register_flop_formula

Sizes = Sequence[int]


def _product(a: Sizes, *_: object, out_shape: Sizes, **__: object) -> int:
    return 2 * math.prod(out_shape) * a[-1]


def _convolution(y: Sizes, w: Sizes) -> int:
    """In every pass, each element of `y` meets one whole filter."""
    return 2 * math.prod(y) * math.prod(w[1:])


def register_formulas() -> None:
    operators = torch.ops.kreg
    register_flop_formula([operators.linear, operators.matmul])(_product)
    register_flop_formula(operators.conv)(lambda x, w, *_, out_shape, **__: _convolution(out_shape, w))
    register_flop_formula(operators.conv_transpose)(lambda y, w, *_, **__: _convolution(y, w))
    register_flop_formula(operators.conv_weight_grad)(lambda x, dy, *_, out_shape, **__: _convolution(dy, out_shape))
