"""Runs an operator's kernels. Only its first call with some layouts and numbers has to reason about them."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, float32, uint8
from torch._C import _has_storage
from torch.utils.dlpack import to_dlpack

from kreg import _native
from kreg._call import CACHED_PLANS, Operation, Prepared, Settings, prepare
from kreg._frameworks import FRAMEWORKS
from kreg.torch._autograd import Forward, Numbers


class Lowered(NamedTuple):
    """A plan, and the tensors that it takes: copies where the caller's would not do."""

    prepared: Prepared
    tensors: tuple[Tensor, Tensor, Tensor | None]


Lowering = Callable[[Tensor, Tensor, Tensor | None, Numbers], Lowered]

_TORCH = FRAMEWORKS[Tensor]


def _aligned(tensor: Tensor) -> Tensor:
    """Weights that are mapped from a file may start at any byte, but kernels read whole numbers."""
    return tensor.clone() if _has_storage(tensor) and tensor.data_ptr() % tensor.element_size() else tensor


def lowered(operation: Operation, a: Tensor, b: Tensor, bias: Tensor | None, settings: Settings) -> Lowered:
    a, b, bias = _aligned(a), _aligned(b), None if bias is None else _aligned(bias)
    prepared, _ = prepare(operation, _TORCH, (a, b, None, None, bias), settings)
    return Lowered(prepared, (a, b, bias))


class _ThroughCapsules:
    """`_native` for tensors without an exchange table, as before PyTorch 2.10."""

    @staticmethod
    def layouts(a: Tensor, b: Tensor, bias: Tensor | None) -> object:
        # These capsules hide the stride of an axis of one element, on which the result's memory format may depend.
        capsules = (to_dlpack(a), to_dlpack(b), None if bias is None else to_dlpack(bias))
        return _native.layouts(*capsules), a.stride(), b.stride()

    @staticmethod
    def run(*values: Any) -> None:
        _native.run(*[to_dlpack(value) if isinstance(value, Tensor) else value for value in values])


_on_tensors: Any = _native if _native.has_exchange_table(Tensor) else _ThroughCapsules()


def runner(lower: Lowering, allows_tf32: Callable[[], bool]) -> Forward:
    """What `lower` does may depend only on the layouts, the numbers and, for f32, `allows_tf32`."""
    known: dict[object, Prepared] = {}

    def run(a: Tensor, b: Tensor, bias: Tensor | None, numbers: Numbers) -> Tensor:
        try:
            layouts = _on_tensors.layouts(a, b, bias)
        except (BufferError, RuntimeError):
            layouts = None  # `lower` will copy the tensor, or say what is wrong with it
        negated = a.is_neg() or b.is_neg() or (bias is not None and bias.is_neg())
        key = (layouts, numbers, negated, a.dtype is float32 and allows_tf32())
        prepared = known.get(key)
        if prepared is None:
            prepared, tensors = lower(a, b, bias, numbers)
            if all(map(operator.is_, tensors, (a, b, bias))):
                if len(known) >= CACHED_PLANS:
                    known.clear()
                known[key] = prepared
            a, b, bias = tensors

        plan, gpu, workspace_bytes, shape, strides, dtype = prepared
        out = _TORCH.empty(a, shape, strides, dtype)
        workspace = _TORCH.empty(a, (workspace_bytes,), (1,), uint8) if workspace_bytes else None
        stream = 0 if gpu is None else _TORCH.stream(gpu)
        _on_tensors.run(plan, stream, workspace, a, b, None, out, bias)
        return out

    return run
