"""`enable`, which puts kreg in the place of PyTorch's own kernels for products and convolutions.

Those kernels lie below autograd, autocast, `torch.func` and tensor subclasses, so all of these work as before, and
other operations cost nothing more.
"""

import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kreg._call import Settings
from kreg.torch import _aten, _grouped, _scaled
from kreg.torch._aten import Geometry
from kreg.torch._convolutions import bias_grad
from kreg.torch._fallback import REFUSALS, because, obstacle
from kreg.torch._precision import FLOAT_TYPES

_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter))
_GROUPED_ROW_BYTES = 16
_SUM = "sum.dim_IntList"
_SUMMING_KEYS = ("CUDA",)  # PyTorch's own sum is quick on a CPU
_LEAST_SUMMED_ROWS, _LEAST_SUMMED_COLUMNS = 1024, 64


def _require_alike(a: Tensor, b: Tensor, third: Tensor | None = None) -> None:
    """kreg takes a bias of another type, which PyTorch refuses."""
    are_plain = type(a) in _PLAIN_TYPES and type(b) in _PLAIN_TYPES
    if not are_plain or not (third is None or (type(third) in _PLAIN_TYPES and third.dtype is a.dtype)):
        raise TypeError("the tensors' types differ")


def _product(
    axes: int,
    a: Tensor,
    b: Tensor,
    addend: Tensor | None = None,
    beta: float = 1,
    alpha: float = 1,
    epilogue: Settings = (),
) -> Tensor:
    _require_alike(a, b, addend)
    if a.ndim != axes or b.ndim != axes or (axes == 3 and a.shape[0] != b.shape[0]):
        raise ValueError("the factors' shapes do not fit")
    if alpha != 1:
        epilogue += (("alpha", alpha),)
    if addend is None:
        return _aten.product(a, b, None, epilogue)
    if beta == 1 and addend.shape == b.shape[-1:]:
        return _aten.product(a, b, addend, epilogue)
    residual = addend.expand(*a.shape[:-1], b.shape[-1])
    return _aten.product(a, b, None, (*epilogue, ("beta", beta)), residual)


def _add_product(axes: int, addend: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _product(axes, a, b, addend, beta, alpha)


def _addmm_activation(
    addend: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1, use_gelu: bool = False
) -> Tensor:
    gelu = "gelu_tanh" if a.is_cuda else "gelu"  # as in PyTorch
    return _product(2, a, b, addend, beta, alpha, (("activation", gelu if use_gelu else "relu"),))


def _convolution(x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    _require_alike(x, w, bias)
    return _aten.convolution(x, w, bias, Geometry(*geometry))


def _convolution_backward(
    grad: Tensor, x: Tensor, w: Tensor, _: Sequence[int] | None, *rest: Any
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    _require_alike(x, w, grad)
    geometry, (of_x, of_w, of_bias) = Geometry(*rest[:-1]), rest[-1]
    channels_last = _aten.pytorchs_channels_last(x, w, geometry)
    if of_x and of_w and grad.ndim == 4:  # any copy then serves both
        grad = grad.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    grad_x = _aten.convolution_gradient(grad, x, w, geometry, channels_last, False) if of_x else None
    grad_w = _aten.convolution_gradient(grad, x, w, geometry, channels_last, True) if of_w else None
    # Each gradient reads only two of the three tensors.
    if (grad_x is not None and grad_x.shape != x.shape) or (grad_w is not None and grad_w.shape != w.shape):
        raise ValueError("the gradient's shape does not fit the convolution")
    return grad_x, grad_w, bias_grad(grad) if of_bias else None


def _grouped_mm(x: Tensor, w: Tensor, offsets: Tensor | None = None, *rest: Any) -> Tensor:
    _require_alike(x, w)
    if any(argument is not None and argument is not x.dtype for argument in rest):
        raise ValueError("PyTorch's own takes no bias, and no other out_dtype")
    if w.shape[-1] * w.element_size() % _GROUPED_ROW_BYTES:
        raise NotImplementedError(f"PyTorch pads the rows of a grouped product to {_GROUPED_ROW_BYTES} bytes")
    return _grouped.on_kreg(x, w, offsets)


def _scaled_mm(*arguments: Any) -> Tensor:
    if any(type(argument) not in _PLAIN_TYPES for argument in arguments if isinstance(argument, Tensor)):
        raise TypeError("a tensor is of a subclass")
    return _scaled.on_kreg(*arguments)


_KERNELS: dict[str, Callable[..., object]] = {
    "mm": partial(_product, 2),
    "bmm": partial(_product, 3),
    "addmm": partial(_add_product, 2),
    "baddbmm": partial(_add_product, 3),
    "_addmm_activation": _addmm_activation,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "_grouped_mm": _grouped_mm,
    "_scaled_mm": _scaled_mm,
}
_DTYPES = {"_grouped_mm": _grouped.GROUPED_TYPES, "_scaled_mm": _scaled.SCALED_TYPES}


def _pytorchs_kernel(name: str, key: str) -> tuple[Any, torch.DispatchKeySet]:
    return torch.library.get_kernel(f"aten::{name}", key), torch.DispatchKeySet(getattr(torch.DispatchKey, key))


def _with_fallback(name: str, key: str) -> Callable[..., object]:
    ours, (theirs, keys) = _KERNELS[name], _pytorchs_kernel(name, key)

    def kernel(*arguments: Any, **keywords: Any) -> object:
        try:
            return ours(*arguments, **keywords)
        except REFUSALS as refusal:
            tensors = [value for value in arguments if isinstance(value, Tensor)]
            reason = obstacle(*tensors, dtypes=_DTYPES.get(name, FLOAT_TYPES)) or str(refusal)
        with because(reason):
            return theirs.call_boxed(keys, *arguments, **keywords)

    return kernel


def _with_bias_gradients(key: str) -> Callable[..., object]:
    """`sum`, but the long columns of a matrix are summed by a product with ones, which is several times faster."""
    theirs, keys = _pytorchs_kernel(_SUM, key)

    def kernel(x: Tensor, axes: list[int] | None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> object:
        if axes == [0] and dtype in (None, x.dtype) and _has_long_columns(x):
            with suppress(*REFUSALS):
                return _aten.product(x.new_ones((1, len(x)) if keepdim else len(x)), x, None, ())
        return theirs.call_boxed(keys, x, axes, keepdim, dtype=dtype)

    return kernel


def _has_long_columns(x: Tensor) -> bool:
    is_narrow = type(x) in _PLAIN_TYPES and x.dtype in (torch.float16, torch.bfloat16)
    if not is_narrow or x.ndim != 2 or not x.is_contiguous():
        return False
    rows, columns = x.shape
    return bool(rows >= _LEAST_SUMMED_ROWS and columns >= _LEAST_SUMMED_COLUMNS and columns % 8 == 0)


class _Switch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._library: torch.library.Library | None = None
        self._holders: set[object] = set()

    def hold(self, holder: object) -> None:
        with self._lock:
            if self._library is None:
                self._library = self._register()
            self._holders.add(holder)

    def release(self, holder: object | None) -> None:
        """None stands for every holder."""
        with self._lock:
            self._holders -= self._holders.copy() if holder is None else {holder}
            if self._library is not None and not self._holders:
                self._library._destroy()
                self._library = None

    @staticmethod
    def _register() -> torch.library.Library:
        if torch.__version__ < "2.10.0a0":
            raise RuntimeError(f"kreg.torch.enable needs PyTorch 2.10 or later, not {torch.__version__}")
        library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for key in ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",):
                for name in _KERNELS:
                    library.impl(name, _with_fallback(name, key), key)
                if key in _SUMMING_KEYS:
                    library.impl(_SUM, _with_bias_gradients(key), key)
        return library


_SWITCH = _Switch()


class _Enabled:
    def __enter__(self) -> None:
        _SWITCH.hold(self)

    def __exit__(self, *_: object) -> None:
        _SWITCH.release(self)


def enable() -> _Enabled:
    """Runs PyTorch's products and convolutions on kreg, in every thread, until `disable` or the end of a `with`."""
    enabled = _Enabled()
    _SWITCH.hold(enabled)
    return enabled


def disable() -> None:
    """Undoes every `enable`."""
    _SWITCH.release(None)
