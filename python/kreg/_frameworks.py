"""What differs between NumPy, PyTorch and CuPy. None is imported here: an array's module is loaded already."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from kreg import _native
from kreg._view import LayoutError, Shape

if TYPE_CHECKING:
    from kreg._native import Capsule, Export


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


Array = TypeVar("Array", bound=SupportsDLPack)


class Framework(ABC):
    def __init__(self, module: ModuleType, array_type: type[Any]) -> None:
        self.module = module
        self.array_type = array_type
        self.lend_own: Callable[[Any], Export] = self.export  # for a result of `empty`, which needs no checks

    @abstractmethod
    def export(self, array: Any) -> "Capsule":
        """A DLPack capsule, without a copy or any waiting."""

    def lend(self, arrays: Sequence[Any]) -> "list[Export | None]":
        """Exports that need last only for one call."""
        return [None if array is None else self.export(array) for array in arrays]

    @abstractmethod
    def empty(self, beside: Any, shape: Shape, strides: Shape, dtype: Any) -> Any:
        """A gapless array on the device of `beside`, from the framework's own allocator."""

    @abstractmethod
    def stream(self, ordinal: int) -> int:
        """The current stream of that GPU."""

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tells the framework that the array's contents changed."""

    def dtype(self, name: str) -> Any:
        if not hasattr(self.module, name):
            raise TypeError(f"out_type: {self.module.__name__} has no {name}")
        return getattr(self.module, name)

    def stranger(self, array: object) -> TypeError:
        return TypeError(f"expected only {self.module.__name__} arrays in one call, but got {type(array).__name__}")


class _NumPy(Framework):
    def __init__(self, module: ModuleType) -> None:
        super().__init__(module, module.ndarray)
        # Only a versioned capsule can hold a read-only array.
        versioned = module.lib.NumpyVersion(module.__version__) >= "2.1.0"
        self._request = {"max_version": (1, 0)} if versioned else {}

    def export(self, array: Any) -> "Capsule":
        if not isinstance(array, self.module.ndarray):
            raise self.stranger(array)
        try:
            capsule: Capsule = array.__dlpack__(**self._request)
        except BufferError as error:
            raise TypeError(f"DLPack cannot describe this array of {array.dtype}: {error}") from None
        return capsule

    def empty(self, beside: Any, shape: Shape, strides: Shape, dtype: Any) -> Any:
        element_bytes = self.module.dtype(dtype).itemsize
        return self.module.ndarray(shape, dtype, strides=[stride * element_bytes for stride in strides])

    def stream(self, ordinal: int) -> int:
        raise ValueError("NumPy has no stream on which to run on a GPU")


class _Torch(Framework):
    def __init__(self, module: ModuleType) -> None:
        super().__init__(module, module.Tensor)
        # Tensor.__dlpack__ and cuda.current_stream each cost as much as a kernel's launch.
        self._to_capsule: Callable[[Any], Capsule] = module.utils.dlpack.to_dlpack
        self._raw_stream = getattr(
            module._C, "_cuda_getCurrentRawStream", lambda ordinal: module.cuda.current_stream(ordinal).cuda_stream
        )
        self._needs_capsules = not _native.has_exchange_table(module.Tensor)  # before PyTorch 2.10
        self.lend_own = self._to_capsule if self._needs_capsules else lambda array: array
        # Only in later releases does it take a sequence, and pass over inference tensors.
        self._increment_versions = None if self._needs_capsules else getattr(module._C, "_increment_version", None)
        self._is_jit_tracing = module._C._is_tracing
        self._has_function_mode = module._C._is_torch_function_mode_enabled
        self._dispatch_modes = module._C._len_torch_dispatch_stack
        self._forward_ad = module.autograd.forward_ad
        # Inductor's allocators skip the dispatcher, which takes longer than they do.
        guards = getattr(getattr(module._C, "_dynamo", None), "guards", None)
        self._empty_on_cpu: Any = getattr(guards, "_empty_strided_cpu", None)
        self._empty_on_current_gpu: Any = getattr(guards, "_empty_strided_cuda", None)
        self._current_gpu: Any = getattr(module._C, "_cuda_getDevice", None)
        has_allocators = self._empty_on_cpu and self._empty_on_current_gpu
        self._allocated_directly = (module.Tensor, module.nn.Parameter) if has_allocators else ()

    def _is_fx_tracing(self) -> bool:
        internals = self.module._C
        before_dispatch = internals._dispatch_tls_is_dispatch_key_included(internals.DispatchKey.PreDispatch)
        return before_dispatch or internals._get_dispatch_mode(internals._TorchDispatchModeKey.PROXY) is not None

    def _has_tangent(self, array: Any) -> bool:
        return self.module._C._is_fwd_grad_enabled() and self._forward_ad.unpack_dual(array).tangent is not None

    def lend(self, arrays: Sequence[Any]) -> "list[Export | None]":
        if self._is_jit_tracing() or ((self._has_function_mode() or self._dispatch_modes()) and self._is_fx_tracing()):
            raise ValueError("PyTorch is tracing, and would miss this call: use kreg.torch, or a custom operator")
        in_forward_mode = self._forward_ad._current_level >= 0
        for array in arrays:
            if array is None:
                continue
            if not isinstance(array, self.array_type):
                raise self.stranger(array)
            if array.requires_grad and self.module.is_grad_enabled():
                raise ValueError("a tensor requires a gradient, which would be lost: use kreg.torch, or detach it")
            if in_forward_mode and self._has_tangent(array):
                raise ValueError("a tensor has a tangent, which would be lost: use kreg.torch, or detach it")
            if array.is_conj() or array.is_neg():
                raise LayoutError("a tensor's conjugation or negation is pending: call resolve_conj and resolve_neg")
            if array._is_zerotensor():
                raise LayoutError("a tensor is a ZeroTensor, which has no memory: clone it")
        if self._needs_capsules:
            return [None if array is None else self._to_capsule(array) for array in arrays]
        return [*arrays]

    def export(self, array: Any) -> "Capsule":
        self.lend((array,))  # for its checks
        return self._to_capsule(array)

    def mark_written(self, array: Any) -> None:
        # Autograd then refuses to use the old contents for a gradient.
        if self._increment_versions:
            self._increment_versions((array,))
        elif not array.is_inference():
            self.module.autograd.graph.increment_version(array)

    def empty(self, beside: Any, shape: Shape, strides: Shape, dtype: Any) -> Any:
        if type(beside) in self._allocated_directly:
            if beside.is_cpu:
                return self._empty_on_cpu(shape, strides, dtype)
            if beside.get_device() == self._current_gpu():
                return self._empty_on_current_gpu(shape, strides, dtype)
        return beside.new_empty_strided(shape, strides, dtype=dtype)

    def stream(self, ordinal: int) -> int:
        stream: int = self._raw_stream(ordinal)
        return stream


class _CuPy(Framework):
    _NO_WAITING = -1

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module, module.ndarray)

    def export(self, array: Any) -> "Capsule":
        if not isinstance(array, self.module.ndarray):
            raise self.stranger(array)
        capsule: Capsule = array.__dlpack__(stream=self._NO_WAITING)
        # Managed memory may name GPU 0 wherever it lies, but the array's work is on the streams of its own.
        _native.set_gpu(capsule, array.device.id)
        return capsule

    def empty(self, beside: Any, shape: Shape, strides: Shape, dtype: Any) -> Any:
        with beside.device:
            array = self.module.empty(shape, dtype)
        byte_strides = tuple([stride * array.itemsize for stride in strides])
        return array if array.strides == byte_strides else self.module.ndarray(shape, dtype, array.data, byte_strides)

    def stream(self, ordinal: int) -> int:
        stream: int = self.module.cuda.get_current_stream(ordinal).ptr
        return stream


class _ByArrayType(dict[type, Framework]):
    def __missing__(self, array_type: type) -> Framework:
        for name, adapter in (("numpy", _NumPy), ("torch", _Torch), ("cupy", _CuPy)):
            module = sys.modules.get(name)
            if module is not None and issubclass(array_type, (framework := adapter(module)).array_type):
                self[array_type] = framework
                return framework
        raise TypeError(f"expected a NumPy, PyTorch or CuPy array, not {array_type.__name__}")


FRAMEWORKS = _ByArrayType()
