"""Registers an operator with PyTorch, and goes around the dispatcher where nothing is watching."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

if not hasattr(torch.library, "custom_op"):
    raise ImportError(f"kreg.torch needs PyTorch 2.4 or later, not {torch.__version__}")

Gradients = tuple[Tensor | None, ...]

_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter, type(None)))


class Operator:
    """An operator of `torch.ops.kreg`, whose arguments are two factors, perhaps a bias, then numbers.

    `backward` takes which arguments need a gradient, the result's gradient, the factors and the numbers. It returns the
    tensors' gradients.
    """

    def __init__(
        self,
        signature: str,
        run: Callable[..., Tensor],
        fake: Callable[..., Tensor],
        backward: Callable[..., Gradients],
    ) -> None:
        name = signature.partition("(")[0]
        tensors = signature.count("Tensor")

        def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            ctx.save_for_backward(*inputs[:2])
            ctx.numbers = _with_tuples(inputs[tensors:])

        def differentiate(ctx: Any, grad: Tensor) -> Gradients:
            needs = ctx.needs_input_grad
            grads = backward(needs, grad, *ctx.saved_tensors, *ctx.numbers)
            return (*grads, *[None] * (len(needs) - len(grads)))

        # Autograd inspects each argument, so the numbers come as one.
        def forward(ctx: Any, *inputs: Any) -> Tensor:
            ctx.save_for_backward(inputs[0], inputs[1])
            ctx.numbers = numbers = inputs[-1]
            return run(*inputs[:-1], *numbers)

        def dispatched(*inputs: Any) -> Tensor:
            return run(*_with_tuples(inputs))

        schema = f"{signature.removeprefix(name)} -> Tensor"
        definition = torch.library.custom_op(f"kreg::{name}", dispatched, mutates_args=(), schema=schema)
        definition.register_fake(fake)
        definition.register_autograd(differentiate, setup_context=save)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
        function: Any = type(f"Kreg{name.title().replace('_', '')}", (torch.autograd.Function,), methods)

        self._tensors = tensors
        self._run = run
        # Function.apply adds only what function transforms need, and those go through the dispatcher.
        base: Any = super(torch.autograd.Function, function)
        self._run_with_autograd: Callable[..., Tensor] = base.apply
        self._dispatch: Callable[..., Tensor] = getattr(torch.ops.kreg, name).default

    def __call__(self, *arguments: Any) -> Tensor:
        # A trip through the dispatcher and back into Python costs several times all the rest of a call.
        if torch.compiler.is_compiling() or _is_watched():
            return self._dispatch(*arguments)
        needs_grad = False
        tensors = arguments[: self._tensors]
        for tensor in tensors:
            if type(tensor) not in _PLAIN_TYPES:
                return self._dispatch(*arguments)
            needs_grad = needs_grad or (tensor is not None and tensor.requires_grad)
        # Under forward-mode differentiation, autograd raises an error where a bare run would drop the tangent.
        if (needs_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0:
            return self._run_with_autograd(*tensors, arguments[self._tensors :])
        return self._dispatch(*arguments) if arguments[0].is_meta else self._run(*arguments)


def _with_tuples(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The dispatcher turns tuples into lists, which cannot be part of a plan's key."""
    return tuple(tuple(value) if isinstance(value, list) else value for value in values)


def _is_watched() -> bool:
    """Whether a tracer, a dispatch mode or a function transform must see each operator."""
    state = torch._C
    return bool(state._len_torch_dispatch_stack() or state._is_tracing() or state._are_functorch_transforms_active())
