"""Registers an operator with PyTorch, and goes around the dispatcher where nothing is watching."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad

if not hasattr(torch.library, "custom_op"):
    raise ImportError(f"kreg.torch needs PyTorch 2.4 or later, not {torch.__version__}")

Gradients = tuple[Tensor | None, ...]
Numbers = tuple[Any, ...]

_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter, type(None)))


class Operator:
    """An operator of `torch.ops.kreg`, whose signature has two factors, perhaps a bias, then numbers.

    Here there is always a bias, which may be None, and the numbers are one tuple: autograd inspects each argument.
    `backward` takes which tensors need a gradient, the result's gradient, the factors and the numbers.
    """

    def __init__(
        self,
        signature: str,
        run: Callable[[Tensor, Tensor, Tensor | None, Numbers], Tensor],
        fake: Callable[[Tensor, Tensor, Numbers], Tensor],
        backward: Callable[[Sequence[bool], Tensor, Tensor, Tensor, Numbers], Gradients],
    ) -> None:
        name = signature.partition("(")[0]
        tensors = signature.count("Tensor")

        def numbers_of(inputs: tuple[Any, ...]) -> Numbers:
            # The dispatcher turns tuples into lists, which cannot be part of a plan's key.
            return tuple(tuple(value) if isinstance(value, list) else value for value in inputs[tensors:])

        def run_dispatched(*inputs: Any) -> Tensor:
            return run(inputs[0], inputs[1], inputs[2] if tensors == 3 else None, numbers_of(inputs))

        def save_dispatched(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            ctx.save_for_backward(*inputs[:2])
            ctx.numbers = numbers_of(inputs)

        def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, numbers: Numbers) -> Tensor:
            ctx.save_for_backward(a, b)
            ctx.numbers = numbers
            return run(a, b, bias, numbers)

        def differentiate(ctx: Any, grad: Tensor) -> Gradients:
            needs, (a, b) = ctx.needs_input_grad, ctx.saved_tensors
            grads = backward(needs, grad, a, b, ctx.numbers)
            return (*grads, *[None] * (len(needs) - len(grads)))

        schema = f"{signature.removeprefix(name)} -> Tensor"
        definition = torch.library.custom_op(f"kreg::{name}", run_dispatched, mutates_args=(), schema=schema)
        definition.register_fake(lambda *inputs: fake(inputs[0], inputs[1], numbers_of(inputs)))
        definition.register_autograd(differentiate, setup_context=save_dispatched)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
        function: Any = type(f"Kreg{name.title().replace('_', '')}", (torch.autograd.Function,), methods)

        self._tensors = tensors
        self._run = run
        # Function.apply adds only what function transforms need, and those go through the dispatcher.
        base: Any = super(torch.autograd.Function, function)
        self._run_with_autograd: Callable[..., Tensor] = base.apply
        self._dispatch: Callable[..., Tensor] = getattr(torch.ops.kreg, name).default

    def apply(self, a: Tensor, b: Tensor, bias: Tensor | None = None, numbers: Numbers = ()) -> Tensor:
        # A trip through the dispatcher and back into Python costs several times all the rest of a call. Only the
        # compiler, tracers, dispatch modes, function transforms, subclasses and meta tensors need it.
        if (
            torch.compiler.is_compiling()
            or _is_tracing()
            or _len_torch_dispatch_stack()
            or _are_functorch_transforms_active()
            or type(a) not in _PLAIN_TYPES
            or type(b) not in _PLAIN_TYPES
            or type(bias) not in _PLAIN_TYPES
            or a.is_meta
        ):
            return self._dispatch(*(a, b, bias)[: self._tensors], *numbers)
        needs_grad = b.requires_grad or a.requires_grad or (bias is not None and bias.requires_grad)
        # Under forward-mode differentiation, autograd raises an error where a bare run would drop the tangent.
        if (needs_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0:
            return self._run_with_autograd(a, b, bias, numbers)
        return self._run(a, b, bias, numbers)
