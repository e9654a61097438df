"""Runs an operator's kernels. Only its first call with some layouts and numbers has to reason about them."""

import operator
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from torch import Tensor, float32, uint8
from torch._C import _has_storage
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import profiler
from torch.utils.dlpack import to_dlpack

from kreg import _native
from kreg._call import CACHED_PLANS, PLAN_CACHES, Operation, Prepared, Settings, prepare
from kreg._frameworks import FRAMEWORKS
from kreg._operands import OPERANDS
from kreg.torch._autograd import Numbers
from kreg.torch._fallback import journal

Operands = Sequence[Tensor | None]  # in the order of kreg's table


class Tensors(NamedTuple):
    a: Tensor
    b: Tensor
    bias: Tensor | None = None
    residual: Tensor | None = None
    scale: Tensor | None = None  # of each column
    others: Mapping[str, Tensor] = MappingProxyType({})  # by their names in kreg's table of operands

    def map(self, function: Callable[[Tensor], Tensor]) -> "Tensors":
        return self.with_factors(function(self.a), function(self.b), function)

    def with_factors(self, a: Tensor, b: Tensor, function: Callable[[Tensor], Tensor] = Tensor.contiguous) -> "Tensors":
        """The rest go through `function`."""
        bias, residual, scale = (None if tensor is None else function(tensor) for tensor in self[2:5])
        others = {name: function(tensor) for name, tensor in self.others.items()}
        return Tensors(a, b, bias, residual, scale, others)

    def flat(self) -> tuple[Tensor | None, ...]:
        return *self[:5], *self.others.values()


class Lowered(NamedTuple):
    """A plan, and the tensors that it takes: copies where the caller's would not do."""

    prepared: Prepared
    tensors: Tensors


class Run(Protocol):
    """Raises NotImplementedError if no kernel serves the call."""

    def __call__(
        self,
        a: Tensor,
        b: Tensor,
        bias: Tensor | None,
        numbers: Numbers,
        residual: Tensor | None = None,
        scale: Tensor | None = None,
        **others: Tensor,
    ) -> Tensor: ...


_TORCH = FRAMEWORKS[Tensor]


def _readable(tensor: Tensor) -> Tensor:
    """Weights that are mapped from a file may start at any byte, but kernels read whole numbers."""
    is_misaligned = _has_storage(tensor) and tensor.data_ptr() % tensor.element_size()
    return tensor.clone() if is_misaligned else tensor.resolve_neg()


def _with_others(operands: Operands, others: Mapping[str, Tensor]) -> Operands:
    placed = [*operands, *[None] * (len(OPERANDS) - len(operands))]
    for name, tensor in others.items():
        placed[OPERANDS[name].position] = tensor
    return placed


def lowered(operation: Operation, tensors: Tensors, settings: Settings) -> Lowered:
    tensors = tensors.map(_readable)
    a, b, bias, residual, scale, others = tensors.map(Tensor.detach)  # the caller sees to the derivatives
    prepared, _ = prepare(operation, _TORCH, _with_others((a, b, residual, None, bias, None, scale), others), settings)
    return Lowered(prepared, tensors)


class _ThroughCapsules:
    """`_native` for tensors without an exchange table, as before PyTorch 2.10."""

    @staticmethod
    def layouts(*tensors: Tensor | None) -> object:
        # These capsules hide the stride of an axis of one element, on which the result's memory format may depend.
        capsules = [None if tensor is None else to_dlpack(tensor) for tensor in tensors]
        return _native.layouts(*capsules), *[tensor.stride() for tensor in tensors if tensor is not None]

    @staticmethod
    def run(*values: Any) -> None:
        _native.run(*[to_dlpack(value) if isinstance(value, Tensor) else value for value in values])


_on_tensors: Any = _native if _native.has_exchange_table(Tensor) else _ThroughCapsules()


def runner(lower: Callable[[Tensors, Numbers], Lowered], allows_tf32: Callable[[], bool]) -> Run:
    """What `lower` does may depend only on the layouts, the numbers and, for f32, `allows_tf32`."""
    known: dict[object, Prepared | str] = {}  # a plan, or why there is none
    PLAN_CACHES.append(known)

    def remember(key: object, outcome: Prepared | str) -> None:
        if len(known) >= CACHED_PLANS:
            known.clear()
        known[key] = outcome

    def lower_anew(key: object, given: Tensors, numbers: Numbers) -> Lowered:
        try:
            result = lower(given, numbers)
        except NotImplementedError as error:
            remember(key, str(error))
            raise
        if all(map(operator.is_, result.tensors.flat(), given.flat())):
            remember(key, result.prepared)
        return result

    def run(
        a: Tensor,
        b: Tensor,
        bias: Tensor | None,
        numbers: Numbers,
        residual: Tensor | None = None,
        scale: Tensor | None = None,
        **others: Tensor,
    ) -> Tensor:
        try:
            layouts = _on_tensors.layouts(a, b, bias, residual, scale)
            if others:
                layouts = layouts, *others, *map(Tensor.is_neg, others.values()), _on_tensors.layouts(*others.values())
        except (BufferError, RuntimeError):
            layouts = object()  # `lower` will copy the tensor, or say what is wrong with it
        negated = (
            a.is_neg()
            or b.is_neg()
            or (bias is not None and bias.is_neg())
            or (residual is not None and residual.is_neg())
            or (scale is not None and scale.is_neg())
        )
        key = (layouts, numbers, negated, a.dtype is float32 and allows_tf32())
        prepared = known.get(key)
        if prepared is None:
            given = Tensors(a, b, bias, residual, scale, others)
            prepared, (a, b, bias, residual, scale, taken) = lower_anew(key, given, numbers)
            others.update(taken)
        elif isinstance(prepared, str):
            raise NotImplementedError(prepared)

        plan, gpu, workspace_bytes, shape, strides, dtype, work = prepared
        out = _TORCH.empty(a, shape, strides, dtype)
        workspace = _TORCH.empty(a, (workspace_bytes,), (1,), uint8) if workspace_bytes else None
        stream = 0 if gpu is None else _TORCH.stream(gpu)
        operands: Operands = (a, b, residual, out, bias, None, scale)
        if others:
            operands = _with_others(operands, others)
        if profiler._is_profiler_enabled:
            with _RecordFunctionFast(f"kreg::{work.kernel}", (a, b), {"problem": work.problem.words}):
                _on_tensors.run(plan, stream, workspace, *operands)
        else:
            _on_tensors.run(plan, stream, workspace, *operands)
        if journal.done is not None:
            journal.done.append(work)
        return out

    return run
