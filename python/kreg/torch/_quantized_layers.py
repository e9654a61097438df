"""A linear layer with quantised weights, and the swap of a model's layers for it."""

import copy
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor, nn

import kreg
from kreg._host import dtype_name
from kreg._quantized import in_order
from kreg._weights import ARRAYS, Form, QuantizedWeights
from kreg.torch._layers import Report, hidden_product, layer_obstacle
from kreg.torch._precision import autocast
from kreg.torch._quantized import aligned, quantized_linear


class QuantizedLinear(nn.Module):
    """`nn.Linear` with quantised weights, which are frozen. Gradients reach the input and the bias.

    A new layer has weights of 0, and is meant for `load_state_dict`, which takes any form of weights of its size.
    """

    weight = None  # some models look, to learn its dtype
    _extra_state: Tensor | None = None  # `functional_call` puts a state dict's form here while it runs
    codes: Tensor
    scales: Tensor
    offsets: Tensor | None
    col_scale: Tensor | None
    order: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        type: str = "u4",
        group: int | None = 128,
        scale_type: str | None = None,
    ) -> None:
        super().__init__()
        like = torch.zeros(out_features, device=device, dtype=dtype)
        self.bias = nn.Parameter(like) if bias else None
        self._adopt(_blank(like, in_features, type, group, scale_type), like.dtype)

    @classmethod
    def from_weights(
        cls, weights: QuantizedWeights[Any], bias: Tensor | None = None, dtype: torch.dtype | None = None
    ) -> "QuantizedLinear":
        """A layer that shares the memory of `weights`, such as a result of `kreg.import_weights`, and of `bias`."""
        if not isinstance(weights, QuantizedWeights):
            raise TypeError(f"weights: expected kreg.QuantizedWeights, not {type(weights).__name__}")
        if len(weights.shape) != 2:
            raise ValueError(f"weights: are a stack of {weights.shape[0]} experts; pick one with weights[expert]")
        if bias is not None and bias.shape != weights.shape[:1]:
            raise ValueError(f"bias: must have shape {weights.shape[:1]}, not {tuple(bias.shape)}")
        layer = cls.__new__(cls)
        nn.Module.__init__(layer)
        layer.bias = None if bias is None else nn.Parameter(torch.as_tensor(bias, dtype=dtype).detach())
        usual = torch.get_default_dtype() if layer.bias is None else layer.bias.dtype
        layer._adopt(weights.map(torch.as_tensor), dtype or usual)
        return layer

    @classmethod
    def from_linear(
        cls, layer: nn.Module, type: str = "u4", *, group: int | None = 128, scale_type: str | None = None
    ) -> "QuantizedLinear":
        """Rounds the weights of an `nn.Linear` or of Hugging Face's `Conv1D`, as `kreg.quantize` does."""
        if not (isinstance(layer, nn.Linear) or _is_conv1d(layer)):
            raise TypeError(f"layer: expected a Linear or Hugging Face's Conv1D, not {layer.__class__.__name__}")
        if "weight" in vars(layer) and layer._forward_pre_hooks:
            raise ValueError("layer: a hook computes its weight, which may be stale: remove the pruning or norm first")
        weights = _rounded(layer, type, group, scale_type).map(methodcaller("to", layer.weight.device))
        result = cls.from_weights(weights, dtype=layer.weight.dtype)
        result.bias = copy.deepcopy(layer.bias)
        return result

    def _adopt(self, weights: QuantizedWeights[Tensor], dtype: torch.dtype) -> None:
        """No buffer is of a floating type, so nothing that casts a model or a state dict rounds one."""
        self.form, self.dtype = weights.form, dtype
        self.out_features, self.in_features = weights.shape
        arrays = weights.arrays()
        if "col_scale" in arrays:
            arrays["col_scale"] = arrays["col_scale"].view(torch.int32)
        for name in ARRAYS:
            self.register_buffer(name, arrays.get(name))

    @property
    def weights(self) -> QuantizedWeights[Tensor]:
        factors = None if self.col_scale is None else self.col_scale.view(torch.float32)
        return QuantizedWeights(self.form, self.codes, self.scales, self.offsets, factors, self.order)

    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """The (outputs, inputs) matrix of the weights, by default in the layer's dtype."""
        return self.weights.dequantize().to(dtype or self.dtype)

    def forward(self, input: Tensor) -> Tensor:
        if self._extra_state is not None and (lent := _form_in(self._extra_state)) != self.form:
            raise ValueError(
                f"_extra_state: the weights are {lent}, but the layer's are {self.form}: load them instead"
            )
        buffers: Any = self._buffers  # attributes take ten times as long
        x, codes, bias = autocast(input, buffers["codes"], self.bias)
        if buffers["order"] is not None:
            x = in_order(x, buffers["order"])
        return quantized_linear(
            (x, codes, buffers["scales"], buffers["offsets"], buffers["col_scale"], self.form), bias
        )

    def extra_repr(self) -> str:
        return f"{self.form}, bias={self.bias is not None}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedLinear":
        def keeping_bytes(tensor: Tensor) -> Tensor:
            """`Module.type` casts even integers."""
            result = fn(tensor)
            return result if tensor.is_floating_point() or result.dtype == tensor.dtype else tensor.to(result.device)

        self.dtype = fn(torch.empty(0, dtype=self.dtype, device=self.codes.device)).dtype
        super()._apply(keeping_bytes, recurse)
        return self

    def get_extra_state(self) -> Tensor:
        """The form, as a tensor, which is all that safetensors can hold."""
        return torch.tensor(list(self.form.encode()), dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """`_load_from_state_dict` has read it, since the buffers' shapes follow from it."""

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        try:
            self._make_room(
                {name.removeprefix(prefix): each for name, each in state.items() if name.startswith(prefix)}
            )
        except ValueError as error:
            rest[-1].append(f"{prefix}{error}")
            return
        super()._load_from_state_dict(state, prefix, *rest)
        self._adopt(self.weights.map(aligned), self.dtype if self.bias is None else self.bias.dtype)

    def _make_room(self, state: dict[str, Tensor]) -> None:
        """Gives the buffers the form of those in `state`. They stay in place if they have it, as a graph needs."""
        arrays = {name: state[name] for name in ARRAYS if name in state}
        if not arrays:
            return
        if missing := {"_extra_state", "codes", "scales"} - state.keys():
            raise ValueError(f"{min(missing)}: is missing, and quantised weights load only as a whole")
        if state["_extra_state"].dtype is not torch.uint8:
            raise ValueError(f"_extra_state: must be uint8, not {dtype_name(state['_extra_state'])}")
        if "col_scale" in arrays:
            arrays["col_scale"] = arrays["col_scale"].view(torch.float32)
        saved = QuantizedWeights(_form_in(state["_extra_state"]), **arrays)
        if saved.shape != self.weights.shape:
            raise ValueError(f"codes: hold weights of shape {saved.shape}, but the layer's is {self.weights.shape}")
        if saved.form != self.form or arrays.keys() != self.weights.arrays().keys():
            self._adopt(saved.map(lambda each: torch.empty_like(each, device=self.codes.device)), self.dtype)


def _form_in(extra_state: Tensor) -> str:
    return bytes(extra_state.tolist()).decode()


def _is_conv1d(layer: nn.Module) -> bool:
    """Hugging Face's, which is a linear layer with its weight transposed."""
    return (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D")


def _blank(like: Tensor, k: int, type: str, group: int | None, scale_type: str | None) -> QuantizedWeights[Tensor]:
    """Weights of 0, with an output for each element of `like`, in the form that `kreg.quantize` would give them."""
    row = torch.ones(2, k, dtype=like.dtype, device="cpu")
    row[1] = -1  # so that the zeros differ
    sample = kreg.quantize(row, type, group=group, scale_type=scale_type)
    form = Form.parse(sample.form)._replace(n=len(like))
    shapes = form.shapes()
    arrays = {name: like.new_zeros(shapes[name], dtype=each.dtype) for name, each in sample.arrays().items()}
    return QuantizedWeights(form.words(), **arrays)


def _rounded(layer: Any, type: str, group: int | None, scale_type: str | None) -> QuantizedWeights[Tensor]:
    """On the CPU, unless the layer has no data."""
    weight = layer.weight.detach().t() if _is_conv1d(layer) else layer.weight.detach()
    if weight.is_meta:
        return _blank(weight[:, 0], weight.shape[1], type, group, scale_type)
    return kreg.quantize(weight.cpu(), type, group=group, scale_type=scale_type)


def quantize(
    model: nn.Module,
    type: str = "u4",
    *,
    group: int | None = 128,
    scale_type: str | None = None,
    select: Callable[[str, nn.Module], bool] | None = None,
) -> Report:
    """Makes a `QuantizedLinear` of each linear layer of the model, or of those for which `select` is true.

    Each layer changes in place, so it keeps its hooks and its bias. The model changes only if all of them can.
    """
    report = Report()
    layers: dict[str, Any] = {}
    obstacles = _obstacles(model)
    for name, layer in model.named_modules():
        if isinstance(layer, QuantizedLinear):
            report.left_alone[name] = "it is quantised already"
        elif not (isinstance(layer, nn.Linear) or _is_conv1d(layer)):
            if hidden_product(layer):
                report.left_alone[name] = f"{layer.__class__.__name__} uses its weights itself"
        elif why := "not selected" if select and not select(name, layer) else obstacles(layer):
            report.left_alone[name] = why
        else:
            layers[name] = layer

    def rounded(name: str) -> QuantizedWeights[Tensor]:
        try:
            return _rounded(layers[name], type, group, scale_type)
        except ValueError as error:
            raise ValueError(f"{name or '(the model)'}: {error}") from None

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        results = dict(zip(layers, pool.map(rounded, layers), strict=True))
    for name, layer in layers.items():
        device, dtype = layer.weight.device, layer.weight.dtype
        del layer.weight
        layer.__class__ = QuantizedLinear
        layer._adopt(results.pop(name).map(methodcaller("to", device)), dtype)
        report.converted.append(name)
    return report


def _obstacles(model: nn.Module) -> Callable[[Any], str | None]:
    """Why a linear layer of this model must stay as it is, if so."""
    owners: dict[Tensor, dict[nn.Module, str]] = defaultdict(dict)
    in_transformer = set()
    for name, module in model.named_modules():
        for parameter in module.parameters(recurse=False):
            owners[parameter][module] = name
        if isinstance(module, nn.TransformerEncoderLayer):
            in_transformer.update(module.children())

    def obstacle(layer: Any) -> str | None:
        if why := layer_obstacle(layer, (type(layer),) if _is_conv1d(layer) else (nn.Linear,)):
            return why
        if layer.weight.dtype is torch.float64:
            return "quantised weights do not multiply f64"
        if layer not in owners[layer.weight]:
            return "its weight is computed, not a parameter"
        if sharers := [name for module, name in owners[layer.weight].items() if module is not layer]:
            return f"it shares its weight with {sharers[0]}, which would keep it in memory"
        if layer in in_transformer:
            return "TransformerEncoderLayer uses its weight itself"
        return None if layer.weight.numel() else "it has no weights"

    return obstacle
