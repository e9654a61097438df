"""The operators `conv`, `conv_transpose` and `conv_weight_grad`. The gradients of each are the other two."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from kreg._call import Operation, Settings
from kreg._conv import CONV, TRANSPOSE, WEIGHT_GRAD
from kreg.torch._autograd import Gradients, Numbers, Saved
from kreg.torch._operator import Operator
from kreg.torch._precision import autocast, cast, convolutions_allow_tf32, never, type_settings
from kreg.torch._runner import Lowered, Tensors, lowered, runner

PerAxis = int | Sequence[int]
Sizes = Sequence[int]
Geometry = Numbers  # stride, pad, pad_end, dilation and groups
SizedGeometry = Numbers  # the size of the result's spatial axes, then the same

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As `torch.nn.functional.conv1d`, `conv2d` or `conv3d`, whichever fits `weight`."""
    axes = weight.ndim - 2
    if input.ndim == axes + 1:
        return conv(input.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
    stride, dilation = each(stride, axes), each(dilation, axes)
    if isinstance(padding, str):
        pad, pad_end = _named_padding(padding, weight.shape[2:], stride, dilation)
    else:
        pad = pad_end = each(padding, axes)
    input, weight, bias = autocast(input, weight, bias)
    return _CONV.apply(input, weight, bias, (stride, pad, pad_end, dilation, groups))


def conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """As `torch.nn.functional.conv_transpose1d`, `conv_transpose2d` or `conv_transpose3d`, whichever fits `weight`."""
    if isinstance(padding, str):
        raise TypeError(f"padding: a transposed convolution takes only numbers, not {padding!r}")
    axes = weight.ndim - 2
    if input.ndim == axes + 1:
        batch = input.unsqueeze(0)
        return conv_transpose(batch, weight, bias, stride, padding, output_padding, groups, dilation).squeeze(0)
    stride, pad, dilation = each(stride, axes), each(padding, axes), each(dilation, axes)
    size, filler = [], [0, 0] * axes
    extras = each(output_padding, axes)
    if len(extras) != axes:
        raise ValueError(f"output_padding: expected one number, or one for each of {axes} axes, not {output_padding}")
    each_axis = zip(input.shape[2:], weight.shape[2:], stride, pad, dilation, extras, strict=False)
    for axis, (length, taps, step, margin, spacing, extra) in enumerate(each_axis):
        if not 0 <= extra < max(step, spacing):
            raise ValueError(f"output_padding: must be less than the stride or the dilation, not {extra}")
        size.append((length - 1) * step + spacing * (taps - 1) + 1 - 2 * margin + extra)
        # An output a whole stride longer belongs to an input with one more element, of zero.
        filler[-1 - 2 * axis] = extra // max(step, 1)
    if any(filler):
        input = torch.nn.functional.pad(input, filler)
    return _TRANSPOSE.apply(*autocast(input, weight, bias), (tuple(size), stride, pad, pad, dilation, groups))


def each(value: PerAxis, axes: int) -> tuple[int, ...]:
    # A failing isinstance is slow, so the commonest case goes around it.
    if type(value) is not int and isinstance(value, (tuple, list)):
        return tuple(value) if len(value) != 1 else (value[0],) * axes
    return (value,) * axes  # type: ignore[return-value]


def _named_padding(name: str, filter: Sizes, stride: Sizes, dilation: Sizes) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if name not in ("same", "valid") or (name == "same" and max(stride) > 1):
        raise ValueError(f"padding: expected numbers, 'valid', or 'same' with a stride of 1, not {name!r}")
    totals = [spacing * (taps - 1) if name == "same" else 0 for taps, spacing in zip(filter, dilation, strict=False)]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def _memory_format(a: Tensor, b: Tensor) -> torch.memory_format:
    """Of both inputs and the result. As in PyTorch, channels lie last if either input's strides say so."""
    axes = a.ndim
    if axes in _CHANNELS_LAST and b.ndim == axes and (_suggests_channels_last(a) or _suggests_channels_last(b)):
        return _CHANNELS_LAST[axes]
    return torch.contiguous_format


def _suggests_channels_last(tensor: Tensor) -> bool:
    """The rule of `suggest_memory_format` in PyTorch's C++, which also judges views with gaps and axes of one."""
    strides = tensor.stride()
    if not 0 < strides[1] <= strides[-1]:
        return False
    shape, reach = tensor.shape, 0
    for axis in (1, 3, 2) if len(shape) == 4 else (1, 4, 3, 2):
        if shape[axis] == 0 or strides[axis] < reach:
            return False
        reach = strides[axis] * shape[axis]
    return bool(shape[0] != 0 and strides[1] != reach <= strides[0])


def _empty(a: Tensor, b: Tensor, shape: Sizes) -> Tensor:
    return torch.empty(shape, dtype=a.dtype, device=a.device, memory_format=_memory_format(a, b))


def _arranged(tensor: Tensor, channels_last: bool) -> Tensor:
    if not channels_last:
        return tensor.contiguous()
    moved = tensor.movedim(1, -1)
    return tensor if moved.is_contiguous() else moved.contiguous().movedim(-1, 1)


def prefers_channels_last(a: Tensor, b: Tensor) -> bool:
    return _memory_format(a, b) is not torch.contiguous_format


def lower_conv(
    operation: Operation, tensors: Tensors, geometry: Geometry, more: Settings = (), channels_last: bool | None = None
) -> Lowered:
    """`channels_last` is for the result, which by default follows the inputs."""
    a, b, bias, residual, scale, _ = tensors
    if channels_last is None:
        channels_last = prefers_channels_last(a, b)
    inputs_last = channels_last and not (a.is_contiguous() and b.is_contiguous())
    tensors = Tensors(
        _arranged(a, inputs_last),
        _arranged(b, inputs_last),
        None if bias is None else bias.contiguous(),
        None if residual is None else _arranged(residual, channels_last),
        None if scale is None else scale.contiguous(),
    )
    if channels_last:
        more += (("out_layout", "nhwc"),)  # the inputs may fit both layouts
    stride, pad, pad_end, dilation, groups = geometry
    settings = (("stride", stride), ("pad", pad), ("pad_end", pad_end), ("dilation", dilation), ("groups", groups))
    more += type_settings(a, b, convolutions_allow_tf32 if groups == 1 else never)
    return lowered(operation, tensors, settings + more)


def _padding(geometry: Geometry) -> list[int]:
    """In the order of `torch.nn.functional.pad`."""
    _, pad, pad_end, _, _ = geometry
    return [margin for margins in zip(pad[::-1], pad_end[::-1], strict=True) for margin in margins]


def _unpadded(geometry: Geometry) -> tuple[object, ...]:
    """The last arguments of `torch.convolution`."""
    stride, _, _, dilation, groups = geometry
    return stride, [0] * len(stride), dilation, False, [0] * len(stride), groups


def _conv_on_pytorch(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    padded = torch.nn.functional.pad(x, _padding(geometry))
    return torch.convolution(padded, w, cast(bias, x.dtype), *_unpadded(geometry))


def _transpose_on_pytorch(y: Tensor, w: Tensor, bias: Tensor | None, sized: SizedGeometry) -> Tensor:
    geometry, padding = sized[1:], _padding(sized[1:])
    x = torch.nn.functional.pad(_fake_transpose(y, w, sized), padding)
    grad, _, _ = torch.ops.aten.convolution_backward(y, x, w, None, *_unpadded(geometry), (True, False, False))
    grad = torch.nn.functional.pad(grad, [-margin for margin in padding])
    return grad if bias is None else grad + bias.view(-1, *[1] * (grad.ndim - 2))


def _weight_grad_on_pytorch(x: Tensor, dy: Tensor, _: Tensor | None, sized: SizedGeometry) -> Tensor:
    geometry, w = sized[1:], _fake_weight_grad(x, dy, sized)
    padded = torch.nn.functional.pad(x, _padding(geometry))
    return torch.ops.aten.convolution_backward(dy, padded, w, None, *_unpadded(geometry), (False, True, False))[1]


def bias_grad(grad: Tensor) -> Tensor:
    return grad.sum([0, *range(2, grad.ndim)], dtype=grad.dtype)  # or autocast would widen it


def _fake_conv(x: Tensor, w: Tensor, geometry: Geometry) -> Tensor:
    size = [
        (length + before + after - spacing * (taps - 1) - 1) // step + 1
        for length, taps, step, before, after, spacing in zip(x.shape[2:], w.shape[2:], *geometry[:-1], strict=True)
    ]
    return _empty(x, w, (x.shape[0], w.shape[0], *size))


def _conv_backward(needs: Sequence[bool], grad: Tensor, x: Tensor, w: Tensor, saved: Saved) -> Gradients:
    x_shape, w_shape, geometry = saved
    return (
        _TRANSPOSE.apply(grad, w, None, (x_shape[2:], *geometry)) if needs[0] else None,
        _WEIGHT_GRAD.apply(x, grad, None, (w_shape[2:], *geometry)) if needs[1] else None,
        bias_grad(grad) if needs[2] else None,
    )


def _lower_transpose(tensors: Tensors, sized: SizedGeometry) -> Lowered:
    return lower_conv(TRANSPOSE, tensors, sized[1:], (("size", sized[0]),))


def _fake_transpose(y: Tensor, w: Tensor, sized: SizedGeometry) -> Tensor:
    size, *_, groups = sized
    return _empty(y, w, (y.shape[0], w.shape[1] * groups, *size))


def _transpose_backward(needs: Sequence[bool], grad: Tensor, y: Tensor, w: Tensor, saved: Saved) -> Gradients:
    _, w_shape, sized = saved
    geometry = sized[1:]
    return (
        _CONV.apply(grad, w, None, geometry) if needs[0] else None,
        _WEIGHT_GRAD.apply(grad, y, None, (w_shape[2:], *geometry)) if needs[1] else None,
        bias_grad(grad) if needs[2] else None,
    )


def _lower_weight_grad(tensors: Tensors, sized: SizedGeometry) -> Lowered:
    return lower_conv(WEIGHT_GRAD, tensors, sized[1:], (("filter", sized[0]),))


def _fake_weight_grad(x: Tensor, dy: Tensor, sized: SizedGeometry) -> Tensor:
    filter, *_, groups = sized
    return _empty(x, dy, (dy.shape[1], x.shape[1] // groups, *filter))


def _weight_grad_backward(needs: Sequence[bool], grad: Tensor, x: Tensor, dy: Tensor, saved: Saved) -> Gradients:
    x_shape, _, sized = saved
    geometry = sized[1:]
    return (
        _TRANSPOSE.apply(dy, grad, None, (x_shape[2:], *geometry)) if needs[0] else None,
        _CONV.apply(x, grad, None, geometry) if needs[1] else None,
    )


_GEOMETRY = "SymInt[] stride, SymInt[] pad, SymInt[] pad_end, SymInt[] dilation, SymInt groups"

_CONV = Operator(
    f"conv(Tensor x, Tensor w, Tensor? bias, {_GEOMETRY})",
    runner(partial(lower_conv, CONV), convolutions_allow_tf32),
    _conv_on_pytorch,
    _fake_conv,
    _conv_backward,
)
_TRANSPOSE = Operator(
    f"conv_transpose(Tensor x, Tensor w, Tensor? bias, SymInt[] size, {_GEOMETRY})",
    runner(_lower_transpose, convolutions_allow_tf32),
    _transpose_on_pytorch,
    _fake_transpose,
    _transpose_backward,
)
_WEIGHT_GRAD = Operator(
    f"conv_weight_grad(Tensor x, Tensor dy, SymInt[] filter, {_GEOMETRY})",
    runner(_lower_weight_grad, convolutions_allow_tf32),
    _weight_grad_on_pytorch,
    _fake_weight_grad,
    _weight_grad_backward,
)
