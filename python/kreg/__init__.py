"""Matrix products, convolutions and collectives on NumPy, PyTorch and CuPy arrays, where they lie.

Keyword arguments that a function does not name are the keys of a kreg problem, such as `alpha`, `activation`,
`out_type` or `kernel`. For gradients and layers, see `kreg.torch`.
"""

from kreg import _native
from kreg._call import Problem
from kreg._choice import Candidate, Explanation, explain, tune, use_tuning
from kreg._communicator import Communicator, group
from kreg._conv import conv, conv_transpose, conv_weight_grad, depthwise_conv
from kreg._matmul import matmul
from kreg._quantized import quantized_matmul
from kreg._view import LayoutError
from kreg._weights import QuantizedWeights, import_weights, quantize

__all__ = [
    "Candidate",
    "Communicator",
    "Explanation",
    "LayoutError",
    "Problem",
    "QuantizedWeights",
    "conv",
    "conv_transpose",
    "conv_weight_grad",
    "depthwise_conv",
    "explain",
    "group",
    "import_weights",
    "matmul",
    "quantize",
    "quantized_matmul",
    "tune",
    "use_tuning",
]
__version__ = _native.version()

# Pickles, reprs and tracebacks must not name the private modules, which may change.
for _name in __all__:
    globals()[_name].__module__ = __name__
