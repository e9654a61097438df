"""The derivatives of an operator that is linear in each of two factors, and may add a bias."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack

Gradients = tuple[Tensor | None, ...]
Numbers = tuple[Any, ...]
Saved = tuple[torch.Size, torch.Size, Numbers]  # the shapes of the factors that need a gradient, and the numbers

Forward = Callable[[Tensor, Tensor, Tensor | None, Numbers], Tensor]
# Takes which tensors need a gradient, the result's gradient and the factors, each only if the other needs one.
Backward = Callable[[Sequence[bool], Tensor, Tensor, Tensor, Saved], Gradients]


def save(ctx: Any, a: Tensor, b: Tensor, numbers: Numbers) -> None:
    # A frozen layer thus keeps no input alive, and lets it change in place.
    for_a, for_b = a.requires_grad, b.requires_grad
    ctx.to_save = (a if for_b else None, b if for_a else None)  # all that save_for_backward does
    ctx.rest = (a.shape if for_a else None, b.shape if for_b else None, numbers)


def differentiate(backward: Backward, ctx: Any, grad: Tensor | None) -> Gradients:
    needs, (a, b) = ctx.needs_input_grad, ctx.saved_tensors
    grads = () if grad is None else backward(needs, grad, a, b, ctx.rest)
    return (*grads, *[None] * (len(needs) - len(grads)))


def _function(name: str, backward: Backward, *methods: Callable[..., object], **members: object) -> Any:
    members |= {method.__name__: staticmethod(method) for method in methods}
    members["backward"] = staticmethod(lambda ctx, grad: differentiate(backward, ctx, grad))
    return type(f"Kreg{name.title().replace('_', '')}", (torch.autograd.Function,), members)


def with_reverse_mode(name: str, run: Forward, backward: Backward) -> Forward:
    """The quick form, for plain tensors."""

    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, numbers: Numbers) -> Tensor:
        save(ctx, a, b, numbers)
        return run(a, b, bias, numbers)

    # Function.apply adds only what function transforms need.
    base: Any = super(torch.autograd.Function, _function(name, backward, forward))
    apply: Forward = base.apply
    return apply


@dataclass(frozen=True)
class _Sealed:
    """Function transforms would take a tuple apart."""

    numbers: Numbers


def with_every_mode(name: str, dispatch: Forward, backward: Backward) -> Forward:
    """The form for forward mode and `torch.func`, in which a bare operator would silently have a tangent of zero."""

    def forward(a: Tensor, b: Tensor, bias: Tensor | None, sealed: _Sealed) -> Tensor:
        return dispatch(a, b, bias, sealed.numbers)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, b, _, sealed = inputs
        ctx.save_for_backward(a, b)
        ctx.save_for_forward(a, b)
        ctx.rest = (a.shape, b.shape, sealed.numbers)
        ctx.set_materialize_grads(False)

    def jvp(ctx: Any, da: Tensor | None, db: Tensor | None, dbias: Tensor | None, _: None) -> Tensor:
        (a, b), numbers = ctx.saved_tensors, ctx.rest[-1]
        if db is None:
            return apply(torch.zeros_like(a) if da is None else da, b, dbias, numbers)
        tangent = apply(a, db, dbias, numbers)
        return tangent if da is None else tangent + apply(da, b, None, numbers)

    function = _function(name, backward, forward, setup_context, jvp, generate_vmap_rule=True)

    def apply(a: Tensor, b: Tensor, bias: Tensor | None, numbers: Numbers) -> Tensor:
        # PyTorch hides the work of `jvp` from an outer forward mode, which would then miss terms.
        if [layer.key() for layer in get_interpreter_stack() or ()].count(TransformType.Jvp) > 1:
            raise NotImplementedError("kreg.torch has no forward mode inside forward mode: make one of them reverse")
        result: Tensor = function.apply(a, b, bias, _Sealed(numbers))
        return result

    return apply
