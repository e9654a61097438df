"""kreg in PyTorch: a backend for `torch.compile`, `enable` for eager code, and layers and functions of its own."""

from kreg.torch._backend import backend
from kreg.torch._convolutions import conv, conv_transpose
from kreg.torch._eager import disable, enable
from kreg.torch._flops import register_formulas as _register_flop_formulas
from kreg.torch._grouped import grouped_mm
from kreg.torch._layers import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    Linear,
    Report,
    convert,
    revert,
)
from kreg.torch._products import linear, matmul
from kreg.torch._quantized_layers import QuantizedLinear, quantize
from kreg.torch._scaled import scaled_mm
from kreg.torch._usage import Usage, watch

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Linear",
    "QuantizedLinear",
    "Report",
    "Usage",
    "backend",
    "conv",
    "conv_transpose",
    "convert",
    "disable",
    "enable",
    "grouped_mm",
    "linear",
    "matmul",
    "quantize",
    "revert",
    "scaled_mm",
    "watch",
]

_register_flop_formulas()

# Pickles, reprs and tracebacks must not name the private modules, which may change.
for _name in __all__:
    globals()[_name].__module__ = __name__
