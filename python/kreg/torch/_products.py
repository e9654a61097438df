"""The operators `linear` and `matmul`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from kreg._call import Operation, Settings
from kreg._matmul import LINEAR, MATMUL
from kreg._view import LayoutError
from kreg.torch._autograd import Gradients, Numbers, Saved
from kreg.torch._operator import Operator
from kreg.torch._precision import autocast, cast, products_allow_tf32, type_settings
from kreg.torch._runner import Lowered, Tensors, lowered, runner


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`, with a matrix for `weight`."""
    return _LINEAR.apply(*autocast(input, weight, bias))


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """As `torch.matmul`."""
    if other.ndim == 1:
        return matmul(input, other.unsqueeze(-1)).squeeze(-1)
    if input.ndim == 1:
        return matmul(input.unsqueeze(0), other).squeeze(-2)
    return _MATMUL.apply(*autocast(input, other, None))


def lower_product(operation: Operation, tensors: Tensors, settings: Settings = ()) -> Lowered:
    return lower_with_copies(operation, tensors, settings + type_settings(tensors.a, tensors.b, products_allow_tf32))


def lower_with_copies(operation: Operation, tensors: Tensors, settings: Settings) -> Lowered:
    a, b = tensors[:2]
    try:
        return lowered(operation, tensors, settings)
    except LayoutError:
        if a.ndim > 2 and b.ndim > 2:
            batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            a, b = a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)
    return lowered(operation, tensors.with_factors(_usable(a), _usable(b)), settings)


def _usable(tensor: Tensor) -> Tensor:
    """Copies, unless its matrices are packed, as those of a transposed weight are."""
    return tensor if tensor.ndim > 1 and tensor.mT.is_contiguous() else tensor.contiguous()


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _fake_linear(x: Tensor, weight: Tensor, _: Numbers) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def _linear_backward(needs: Sequence[bool], grad: Tensor, x: Tensor, weight: Tensor, saved: Saved) -> Gradients:
    x_shape, _, _ = saved
    rows = _as_rows(grad)
    return (
        _MATMUL.apply(rows, weight).view(x_shape) if needs[0] else None,
        _MATMUL.apply(rows.t(), _as_rows(x)) if needs[1] else None,
        rows.sum(0) if needs[2] else None,
    )


def _fake_matmul(a: Tensor, b: Tensor, _: Numbers) -> Tensor:
    return a.new_empty((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def _matmul_backward(needs: Sequence[bool], grad: Tensor, a: Tensor, b: Tensor, saved: Saved) -> Gradients:
    a_shape, b_shape, _ = saved
    grad_a = _MATMUL.apply(grad, b.mT).sum_to_size(a_shape) if needs[0] else None
    if not needs[1]:
        return grad_a, None
    if len(b_shape) == 2:  # one long sum, instead of a product for each batch
        return grad_a, _MATMUL.apply(_as_rows(a).t(), _as_rows(grad))
    return grad_a, _MATMUL.apply(a.mT, grad).sum_to_size(b_shape)


_LINEAR = Operator(
    "linear(Tensor x, Tensor weight, Tensor? bias)",
    runner(lambda tensors, _: lower_product(LINEAR, tensors), products_allow_tf32),
    lambda x, weight, bias, _: torch.nn.functional.linear(x, weight, cast(bias, x.dtype)),
    _fake_linear,
    _linear_backward,
)
_MATMUL = Operator(
    "matmul(Tensor a, Tensor b)",
    runner(lambda tensors, _: lower_product(MATMUL, tensors), products_allow_tf32),
    lambda a, b, *_: torch.matmul(a, b),
    _fake_matmul,
    _matmul_backward,
)
