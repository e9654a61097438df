"""kreg in PyTorch: functions with gradients, layers, and `convert`, which swaps a model's layers for them."""

from kreg.torch._convolutions import conv, conv_transpose
from kreg.torch._flops import register_formulas as _register_flop_formulas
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
)
from kreg.torch._products import linear, matmul

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Linear",
    "Report",
    "conv",
    "conv_transpose",
    "convert",
    "linear",
    "matmul",
]

_register_flop_formulas()

# Pickles, reprs and tracebacks must not name the private modules, which may change.
for _name in __all__:
    globals()[_name].__module__ = __name__
