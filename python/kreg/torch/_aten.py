"""ATen's products and convolutions on kreg, with an epilogue. They lie below autograd, and raise one of `REFUSALS`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kreg._call import Settings
from kreg._conv import CONV, TRANSPOSE, WEIGHT_GRAD
from kreg._matmul import MATMUL
from kreg.torch._autograd import Numbers
from kreg.torch._convolutions import each, lower_conv
from kreg.torch._precision import convolutions_allow_tf32, never, products_allow_tf32
from kreg.torch._products import lower_product, lower_with_copies
from kreg.torch._runner import Lowered, Tensors, runner

Sizes = Sequence[int]


class Geometry(NamedTuple):
    """The last arguments of `aten.convolution`."""

    stride: Sizes
    padding: Sizes
    dilation: Sizes
    transposed: bool
    output_padding: Sizes
    groups: int

    def keys(self) -> Numbers:
        """Stride, pad, pad_end, dilation and groups."""
        padding = tuple(self.padding)
        return tuple(self.stride), padding, padding, tuple(self.dilation), self.groups

    def pads_by_a_whole_stride(self) -> bool:
        """Such an output has elements to which no input is mapped, so it is not the gradient of any convolution."""
        axes = max(len(self.stride), len(self.output_padding))
        pairs = zip(each(self.output_padding, axes), each(self.stride, axes), strict=False)
        return self.transposed and any(extra >= step for extra, step in pairs)

    def result_shape(self, x: Sizes, w: Sizes) -> tuple[int, ...]:
        lists = (each(values, len(x) - 2) for values in (self.stride, self.padding, self.dilation, self.output_padding))
        size = [
            (length - 1) * step - 2 * margin + spacing * (taps - 1) + extra + 1
            if self.transposed
            else (length + 2 * margin - spacing * (taps - 1) - 1) // step + 1
            for length, taps, step, margin, spacing, extra in zip(x[2:], w[2:], *lists, strict=True)
        ]
        return x[0], w[1] * self.groups if self.transposed else w[0], *size


def pytorchs_channels_last(x: Tensor, w: Tensor, geometry: Geometry) -> bool:
    """It depends on the library that PyTorch would call, and a program's next `view` may depend on it."""
    backend = torch._C._select_conv_backend(x, w, None, *geometry, None)
    memory_format = torch._C._conv_determine_backend_memory_format(x, w, backend)
    return bool(x.ndim > 3 and memory_format != torch.contiguous_format)


def _unless_slow(lowered: Lowered) -> Lowered:
    if lowered.prepared[-1].plugin == "reference":
        raise NotImplementedError("only the slow reference plugin serves the problem")
    return lowered


def _lower_convolution(tensors: Tensors, numbers: Numbers) -> Lowered:
    geometry, channels_last, epilogue, _ = numbers
    x, w = tensors[:2]
    if channels_last is None:
        channels_last = pytorchs_channels_last(x, w, geometry)
    if not geometry.transposed:
        return lower_conv(CONV, tensors, geometry.keys(), epilogue, channels_last)
    size = geometry.result_shape(x.shape, w.shape)[2:]
    return lower_conv(TRANSPOSE, tensors, geometry.keys(), (("size", size), *epilogue), channels_last)


def _lower_gradient(tensors: Tensors, numbers: Numbers) -> Lowered:
    operation, *rest = numbers
    return lower_conv(operation, tensors, *rest)


# Its numbers are the keys of the epilogue.
product = runner(lambda *call: _unless_slow(lower_product(MATMUL, *call)), products_allow_tf32)
# The same, but it leaves the factors' types as they are, for products that have no form in tf32.
exact_product = runner(lambda *call: _unless_slow(lower_with_copies(MATMUL, *call)), never)
_convolution = runner(lambda *call: _unless_slow(_lower_convolution(*call)), convolutions_allow_tf32)
_gradient = runner(lambda *call: _unless_slow(_lower_gradient(*call)), convolutions_allow_tf32)


def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    channels_last: bool | None = None,
    epilogue: Settings = (),
    residual: Tensor | None = None,
    scale: Tensor | None = None,
) -> Tensor:
    """By default, the result is laid out as PyTorch's would be."""
    stride, padding, dilation, transposed, output_padding, groups = geometry
    hashable = Geometry(tuple(stride), tuple(padding), tuple(dilation), transposed, tuple(output_padding), groups)
    libraries = torch._C._get_cudnn_enabled(), torch._C._get_mkldnn_enabled()
    return _convolution(x, w, bias, (hashable, channels_last, epilogue, libraries), residual, scale)


def convolution_gradient(
    grad: Tensor, x: Tensor, w: Tensor, geometry: Geometry, channels_last: bool, of_weight: bool
) -> Tensor:
    keys = geometry.keys()
    if geometry.transposed and geometry.pads_by_a_whole_stride():
        raise NotImplementedError("output_padding is not less than the stride")
    if of_weight:
        a, b = (grad, x) if geometry.transposed else (x, grad)
        return _gradient(a, b, None, (WEIGHT_GRAD, keys, (("filter", tuple(w.shape)[2:]),), channels_last))
    if geometry.transposed:
        return _gradient(grad, w, None, (CONV, keys, (), channels_last))
    return _gradient(grad, w, None, (TRANSPOSE, keys, (("size", tuple(x.shape)[2:]),), channels_last))
