"""Which tensors are left to PyTorch, and the journal from which `watch` learns where an operation ran, and why."""

import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from kreg._call import Work
from kreg.torch._precision import FLOAT_TYPES

# A bad argument is one too, so that the error is PyTorch's own.
REFUSALS = (NotImplementedError, TypeError, ValueError)

# Tracers stand these last two in for plain tensors.
_PLAIN_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


def obstacle(*tensors: Tensor | None, dtypes: Container[torch.dtype] | None = FLOAT_TYPES) -> str | None:
    """Why kreg cannot take one of these tensors, if so. Without `dtypes`, any will do."""
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) not in _PLAIN_TYPES:
            return f"a tensor is of the subclass {type(tensor).__name__}"
        if tensor.layout is not torch.strided:
            return f"a tensor has the layout {tensor.layout}"
        if tensor.is_nested:
            return "a tensor is nested"
        if dtypes is not None and tensor.dtype not in dtypes:
            return f"a tensor has the type {tensor.dtype}"
        if not (tensor.is_cuda or tensor.is_cpu):
            return f"a tensor is on the device {tensor.device.type}"
    return None


class _Journal(threading.local):
    reason: str | None = None  # why this thread is running an operation on PyTorch
    done: list[Work] | None = None  # kreg's runs inside the operation that is being watched, if one is
    refusal: str | None = None  # the last reason that was given inside that operation


journal = _Journal()


@contextmanager
def because(reason: object) -> Iterator[None]:
    """Says why the block runs on PyTorch."""
    outer = journal.reason
    journal.reason = journal.refusal = str(reason)
    try:
        yield
    finally:
        journal.reason = outer
