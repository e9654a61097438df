"""Registers an operator with PyTorch, and goes around the dispatcher where nothing is watching."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from kreg.torch._autograd import Backward, Forward, Numbers, differentiate, save, with_every_mode, with_reverse_mode
from kreg.torch._fallback import REFUSALS, because

if not hasattr(torch.library, "custom_op"):
    raise ImportError(f"kreg.torch needs PyTorch 2.4 or later, not {torch.__version__}")

_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter, type(None)))
# A tensor with no memory has its offset for an address, and asking for that is the quickest test.
_BEYOND_ANY_OFFSET = 2**44


def _lack_memory(a: Tensor, b: Tensor, bias: Tensor | None) -> bool:
    """Whether one is batched, sparse, meta or a ZeroTensor."""
    try:
        in_doubt = a.data_ptr() < _BEYOND_ANY_OFFSET or b.data_ptr() < _BEYOND_ANY_OFFSET
    except RuntimeError:
        return True
    if in_doubt and (a.is_meta or a._is_zerotensor() or b._is_zerotensor()):
        return True
    return bias is not None and bias._is_zerotensor()


def _traces_before_dispatch() -> bool:
    return bool(torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch))


def needs_dispatcher(a: Tensor, b: Tensor, bias: Tensor | None) -> bool:
    """A trip through the dispatcher and back into Python costs several times all the rest of a call.

    Beside the compiler, only tracers, dispatch modes, subclasses, and tensors with no memory of their own need it.
    """
    return bool(
        _is_tracing()
        or _len_torch_dispatch_stack()
        or (_is_torch_function_mode_enabled() and _traces_before_dispatch())
        or type(a) not in _PLAIN_TYPES
        or type(b) not in _PLAIN_TYPES
        or type(bias) not in _PLAIN_TYPES
        or _lack_memory(a, b, bias)
    )


def is_in_forward_mode() -> bool:
    """In which an operator would silently have a tangent of zero."""
    return bool(forward_ad._current_level >= 0 and forward_ad._is_fwd_grad_enabled())


def define(signature: str, run: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    name = signature.partition("(")[0]
    schema = f"{signature.removeprefix(name)} -> Tensor"
    torch.library.custom_op(f"kreg::{name}", run, mutates_args=(), schema=schema).register_fake(fake)
    return getattr(torch.ops.kreg, name).default


def define_with_fallback(
    signature: str, on_kreg: Callable[..., Tensor], on_pytorch: Callable[..., Tensor], fake: Callable[..., Tensor]
) -> Any:
    """An operator of `torch.ops.kreg` with any arguments and a contiguous result. It always takes the dispatcher."""

    def run(*arguments: Any) -> Tensor:
        if is_in_forward_mode():
            raise NotImplementedError(f"kreg.torch.{signature.partition('(')[0]} has no forward mode")
        try:
            return on_kreg(*arguments)
        except REFUSALS as refusal:
            try:
                with because(refusal):
                    return on_pytorch(*arguments).contiguous()
            except torch.cuda.OutOfMemoryError:
                raise
            except RuntimeError as error:  # PyTorch takes less, so kreg's reason is the cause
                raise refusal from error

    return define(signature, run, fake)


class Operator:
    """An operator of `torch.ops.kreg`, whose signature has two factors, perhaps a bias, then numbers.

    Here there is always a bias, which may be None, and the numbers are one tuple: autograd inspects each argument.
    """

    def __init__(
        self,
        signature: str,
        on_kreg: Forward,
        on_pytorch: Forward,
        fake: Callable[[Tensor, Tensor, Numbers], Tensor],
        backward: Backward,
    ) -> None:
        name = signature.partition("(")[0]
        tensors = signature.count("Tensor")

        def run(a: Tensor, b: Tensor, bias: Tensor | None, numbers: Numbers) -> Tensor:
            try:
                return on_kreg(a, b, bias, numbers)
            except NotImplementedError as refusal:
                with because(refusal), torch.autocast(a.device.type, enabled=False):
                    return fake(a, b, numbers).copy_(on_pytorch(a, b, bias, numbers))

        def numbers_of(inputs: tuple[Any, ...]) -> Numbers:
            # The dispatcher turns tuples into lists, which cannot be part of a plan's key.
            return tuple(tuple(value) if isinstance(value, list) else value for value in inputs[tensors:])

        def run_dispatched(*inputs: Any) -> Tensor:
            if is_in_forward_mode():
                raise NotImplementedError(f"torch.ops.kreg.{name} has no forward mode: call it through kreg.torch")
            return run(inputs[0], inputs[1], inputs[2] if tensors == 3 else None, numbers_of(inputs))

        def save_dispatched(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            save(ctx, inputs[0], inputs[1], numbers_of(inputs))

        registered = define(signature, run_dispatched, lambda *inputs: fake(inputs[0], inputs[1], numbers_of(inputs)))
        torch.library.register_autograd(registered, partial(differentiate, backward), setup_context=save_dispatched)

        self._tensors = tensors
        self._registered: Callable[..., Tensor] = registered
        self._run = run
        self._run_with_reverse_mode = with_reverse_mode(name, run, backward)
        self._run_with_every_mode = with_every_mode(name, self._dispatch, backward)

    def apply(self, a: Tensor, b: Tensor, bias: Tensor | None = None, numbers: Numbers = ()) -> Tensor:
        is_compiling = is_dynamo_compiling()
        if forward_ad._current_level >= 0 or _are_functorch_transforms_active():
            if is_compiling:
                torch._dynamo.graph_break()  # it would trace the result alone, and lose the tangent
            return self._run_with_every_mode(a, b, bias, numbers)
        if is_compiling or needs_dispatcher(a, b, bias):
            return self._dispatch(a, b, bias, numbers)
        needs_grad = b.requires_grad or a.requires_grad or (bias is not None and bias.requires_grad)
        if needs_grad and is_grad_enabled():
            return self._run_with_reverse_mode(a, b, bias, numbers)
        return self._run(a, b, bias, numbers)

    def _dispatch(self, a: Tensor, b: Tensor, bias: Tensor | None, numbers: Numbers) -> Tensor:
        return self._registered(*(a, b, bias)[: self._tensors], *numbers)
