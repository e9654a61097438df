"""PyTorch's layers with kreg's forward pass, and the swap of one for the other."""

import copy
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.conv import _ConvNd, _ConvTransposeNd
from torch.nn.parameter import is_lazy

from kreg.torch._convolutions import conv, conv_transpose
from kreg.torch._fallback import because, obstacle
from kreg.torch._precision import FLOAT_TYPES
from kreg.torch._products import linear


class _PassesForPyTorchs(type):
    """PyTorch's quantisers and fusers look layers up by class, and pass in silence over a class that they lack."""

    def __eq__(cls, other: object) -> bool:
        return cls is other or (cls.__module__ == "kreg.torch" and other is cls.__bases__[-1])

    def __hash__(cls) -> int:
        return hash(cls.__bases__[-1])


class _Layer(metaclass=_PassesForPyTorchs):
    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets PyTorch's own layer, with the same weights."""
        plain: Any = copy.copy(self)
        revert(plain)
        return plain


def _run(ours: Callable[..., Tensor], theirs: Callable[..., Tensor], *tensors: Tensor | None) -> Tensor:
    reason = "a transform of torch.func is active" if _are_functorch_transforms_active() else obstacle(*tensors)
    if is_dynamo_compiling():
        return theirs(*tensors) if reason else ours(*tensors)
    if reason is None:
        try:
            return ours(*tensors)
        except (TypeError, ValueError) as refusal:
            reason = str(refusal)
    with because(reason):
        return theirs(*tensors)


class Linear(_Layer, nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _run(linear, nn.functional.linear, input, self.weight, self.bias)


class _Conv(_Layer, _ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _run(self._on_kreg, super()._conv_forward, input, weight, bias)

    def _on_kreg(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            return conv(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        padded = nn.functional.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
        return conv(padded, weight, bias, self.stride, 0, self.dilation, self.groups)


class _ConvTranspose(_Layer, _ConvTransposeNd):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        stride, padding, dilation = list(self.stride), list(map(int, self.padding)), list(self.dilation)
        extra = self._output_padding(input, output_size, stride, padding, list(self.kernel_size), len(stride), dilation)
        geometry = (stride, padding, extra, self.groups, dilation)
        theirs = getattr(nn.functional, f"conv_transpose{len(stride)}d")
        return _run(
            lambda x, w, bias: conv_transpose(x, w, bias, *geometry),
            lambda x, w, bias: theirs(x, w, bias, *geometry),
            input,
            self.weight,
            self.bias,
        )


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
    """What `convert` did with each layer that multiplies by a weight, by its name in the model."""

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
            if why := hidden_product(layer):
                report.left_alone[name] = why
        elif _is_converted(layer):
            report.converted.append(name)
        elif why := "not selected" if select and not select(name, layer) else layer_obstacle(layer):
            report.left_alone[name] = why
        else:
            layer.__class__ = _REPLACEMENTS[type(layer)]
            report.converted.append(name)
    return report


def revert(model: nn.Module) -> None:
    """Undoes `convert`: each of kreg's layers gets PyTorch's class."""
    for layer in model.modules():
        if _is_converted(layer):
            layer.__class__ = type(layer).__bases__[-1]


def _is_converted(layer: nn.Module) -> bool:
    return any(type(layer) is ours for ours in _REPLACEMENTS.values())


def layer_obstacle(layer: nn.Module, known: Container[type] = _REPLACEMENTS) -> str | None:
    if type(layer) not in known:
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
        return "on a GPU, f64 convolutions have no tiled kernel"
    return None


def hidden_product(layer: nn.Module) -> str | None:
    """For other modules that multiply by a weight."""
    if isinstance(layer, nn.TransformerEncoderLayer):
        return "in inference it may not call its layers; use kreg.torch.enable()"
    has_matrix = any(parameter.ndim > 1 for parameter in layer.parameters(recurse=False) if not is_lazy(parameter))
    is_table = isinstance(layer, (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.ParameterList, nn.ParameterDict))
    if isinstance(layer, nn.MultiheadAttention) or (has_matrix and not is_table and not any(layer.children())):
        return f"{type(layer).__name__} uses its weights itself; use kreg.torch.enable()"
    return None
