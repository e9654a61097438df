"""PyTorch's layers with kreg's forward pass, and the swap of one for the other."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd, _ConvTransposeNd

from kreg.torch._convolutions import conv, conv_transpose
from kreg.torch._precision import FLOAT_TYPES
from kreg.torch._products import linear


class _Layer:
    def _refuse_qconfig(self, _: object) -> None:
        raise TypeError(f"PyTorch would not quantise kreg.torch.{type(self).__name__}: quantise first, then convert")

    # PyTorch's quantisers give every layer a qconfig, and then pass in silence over any class that is not their own.
    qconfig = property(fset=_refuse_qconfig)


class Linear(_Layer, nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class _Conv(_Layer, _ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            return conv(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        padded = nn.functional.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
        return conv(padded, weight, bias, self.stride, 0, self.dilation, self.groups)


class _ConvTranspose(_Layer, _ConvTransposeNd):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        stride, padding, dilation = list(self.stride), list(map(int, self.padding)), list(self.dilation)
        extra = self._output_padding(input, output_size, stride, padding, list(self.kernel_size), len(stride), dilation)
        return conv_transpose(input, self.weight, self.bias, stride, padding, extra, self.groups, dilation)


class Conv1d(_Conv, nn.Conv1d):
    pass


class Conv2d(_Conv, nn.Conv2d):
    pass


class Conv3d(_Conv, nn.Conv3d):
    pass


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    pass


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    pass


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    pass


_REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {
    layer.__bases__[-1]: layer
    for layer in (Linear, Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)
}


@dataclass
class Report:
    """What `convert` did with each Linear, Conv and ConvTranspose layer, by its name in the model."""

    converted: list[str] = field(default_factory=list)
    left_alone: dict[str, str] = field(default_factory=dict)  # and why

    def __str__(self) -> str:
        lines = [f"layers on kreg: {len(self.converted)}; left alone: {len(self.left_alone)}"]
        return "\n".join(lines + [f"  {name or '(the model)'}: {why}" for name, why in self.left_alone.items()])


def convert(model: nn.Module, *, select: Callable[[str, nn.Module], bool] | None = None) -> Report:
    """Makes the model's Linear, Conv and ConvTranspose layers run on kreg, or those for which `select` is true.

    Only each layer's class changes, so the state dict, hooks, shared weights and optimisers stay as they are.
    """
    report = Report()
    for name, layer in model.named_modules():
        if not isinstance(layer, tuple(_REPLACEMENTS)):
            continue
        if type(layer) in _REPLACEMENTS.values():
            report.converted.append(name)
        elif why := "not selected" if select and not select(name, layer) else _obstacle(layer):
            report.left_alone[name] = why
        else:
            layer.__class__ = _REPLACEMENTS[type(layer)]
            report.converted.append(name)
    return report


def _obstacle(layer: nn.Module) -> str | None:
    if type(layer) not in _REPLACEMENTS:
        return f"{type(layer).__name__} is a subclass, which may compute something else"
    if "forward" in vars(layer):
        return "its forward method has been replaced"
    if getattr(layer, "qconfig", None) is not None:
        return "it is about to be quantised"
    weight = layer.weight
    if type(weight) not in (nn.Parameter, Tensor) or weight.layout != torch.strided:
        return "its weight is not a plain, dense tensor"
    if weight.dtype not in FLOAT_TYPES:
        return f"its weight is {weight.dtype}"
    if weight.dtype == torch.float64 and weight.is_cuda and not isinstance(layer, nn.Linear):
        return "no GPU kernel convolves in f64"
    return None
