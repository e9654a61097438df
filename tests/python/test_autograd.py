"""Derivatives of every mode and order, and what autograd must be told."""

from collections.abc import Callable
from functools import partial

import pytest

pytest.importorskip("torch")
import kreg.torch
import torch
from torch import Tensor, func
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing import assert_close

Function = Callable[..., Tensor]
Transform = Callable[..., Function]
PAIRS: dict[str, tuple[Function, Function, list[tuple[int, ...]]]] = {
    "linear": (kreg.torch.linear, functional.linear, [(2, 2, 3), (2, 3), (2,)]),
    "matmul": (kreg.torch.matmul, torch.matmul, [(2, 1, 2, 3), (2, 3, 2)]),
    "conv": (
        partial(kreg.torch.conv, stride=2, padding=1),
        partial(functional.conv1d, stride=2, padding=1),
        [(2, 2, 5), (3, 2, 2), (3,)],
    ),
    "conv_transpose": (
        partial(kreg.torch.conv_transpose, stride=2),
        partial(functional.conv_transpose1d, stride=2),
        [(2, 2, 3), (2, 3, 2), (3,)],
    ),
}


def operands(name: str) -> list[Tensor]:
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64) for shape in PAIRS[name][2]]


@pytest.mark.parametrize("name", PAIRS)
def test_derivatives_match_differences(name: str) -> None:
    function, inputs = PAIRS[name][0], [tensor.requires_grad_() for tensor in operands(name)]
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("outer", [None, func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("name", PAIRS)
def test_function_transforms(name: str, inner: Transform, outer: Transform | None) -> None:
    inputs = operands(name)

    def derivative(function: Function, argnums: object) -> object:
        first = inner(lambda *tensors: function(*tensors).sin().sum(), argnums)
        return (outer(first, argnums) if outer else first)(*inputs)

    if inner is outer is func.jacfwd:
        with pytest.raises(NotImplementedError, match="inside forward mode"):
            derivative(PAIRS[name][0], 0)
        return
    for argnums in (*range(len(inputs)), tuple(range(len(inputs)))):
        assert_close(derivative(PAIRS[name][0], argnums), derivative(PAIRS[name][1], argnums))


def test_a_tangent_is_never_dropped() -> None:
    x, w, _ = operands("linear")
    compiled = torch.compile(lambda: func.jvp(lambda v: kreg.torch.linear(v, w), (x,), (x,)), backend="aot_eager")
    assert_close(compiled()[1], x @ w.t())
    with pytest.raises(NotImplementedError, match="no forward mode"):
        func.jvp(lambda v: torch.ops.kreg.linear(v, w, None), (x,), (x,))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward mode"):
        torch.ops.kreg.linear(forward_ad.make_dual(x, x), w, None)


def test_an_array_function_refuses_only_a_tensor_with_a_tangent() -> None:
    x = torch.ones(3, 3)
    with pytest.raises(ValueError, match="has a tangent"):
        func.jvp(lambda v: kreg.matmul(v, x), (x,), (x,))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.clone(), x)
        with pytest.raises(ValueError, match="has a tangent"):
            kreg.matmul(x, x, residual=dual)
        assert_close(kreg.matmul(x, dual.detach()), x @ x)


def zero_tensor(like: Tensor, offset: int) -> Tensor:
    """What autograd passes for a gradient that it knows to be zero. With an offset, even its address is not null."""
    zeros = torch._efficientzerotensor(offset + like.numel(), dtype=like.dtype)[offset:].view(like.shape)
    assert zeros._is_zerotensor()
    return zeros


@pytest.mark.parametrize("offset", [0, 2])
@pytest.mark.parametrize("name", PAIRS)
def test_a_zero_tensor_is_zeros(name: str, offset: int) -> None:
    ours, theirs, _ = PAIRS[name]
    inputs = [tensor.requires_grad_() for tensor in operands(name)]
    result = ours(*inputs)
    zeros = [torch.zeros_like(tensor) for tensor in inputs]
    assert_close(torch.autograd.grad(result, inputs, zero_tensor(result, offset)), zeros)
    for index, tensor in enumerate(inputs):
        before, after = inputs[:index], inputs[index + 1 :]
        assert_close(ours(*before, zero_tensor(tensor, offset), *after), theirs(*before, zeros[index], *after))
    with pytest.raises(kreg.LayoutError, match="ZeroTensor"):
        kreg.matmul(zero_tensor(result, offset), zeros[0])


def test_a_gradient_passes_through_sgn() -> None:
    x, w, _ = operands("linear")
    kreg.torch.linear(x, w.requires_grad_()).sgn().sum().backward()
    assert_close(w.grad, torch.zeros_like(w))


@pytest.mark.parametrize("name", PAIRS)
def test_a_factor_is_saved_only_for_the_others_gradient(name: str) -> None:
    ours, theirs, _ = PAIRS[name]
    for index in (0, 1):
        inputs = operands(name)
        leaf = inputs[index].requires_grad_()
        (wanted,) = torch.autograd.grad(theirs(*inputs).square().sum(), leaf)
        inputs[index] = leaf.clone()
        loss = ours(*inputs).square().sum()
        inputs[index].zero_()
        assert_close(torch.autograd.grad(loss, leaf)[0], wanted)


def write_by_all_reduce(target: Tensor) -> None:
    (rank,) = kreg.Communicator.create_all(["cpu"])
    with rank:
        rank.all_reduce(torch.zeros(3), out=target)


@pytest.mark.parametrize(
    "write",
    [
        lambda target: kreg.matmul(torch.ones(3, 3), torch.ones(3), out=target),
        lambda target: kreg.matmul(torch.ones(3, 3), torch.ones(3, 3), column_sums=target),
        write_by_all_reduce,
    ],
)
def test_autograd_sees_a_saved_tensor_overwritten(write: Callable[[Tensor], object]) -> None:
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        write(torch.ones(3))
