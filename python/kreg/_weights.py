"""Quantised weights: their form, their arrays, and the ways to and from them."""

import ctypes
import functools
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from kreg import _native
from kreg._frameworks import Array, SupportsDLPack
from kreg._host import Host, dtype_name, memory_of, type_number
from kreg._view import TYPE_NUMBERS, TYPES, Shape

if TYPE_CHECKING:
    from kreg._native import Form as FormNumbers

Other = TypeVar("Other", bound=SupportsDLPack)

CODE_BITS = {"u4": 4, "s8": 8, "e4m3": 8, "e2m1": 4, "nf4": 4}
SCALE_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "e4m3": 1, "e8m0": 1}
ARRAYS = {"codes": "uint8", "scales": "uint8", "offsets": "uint8", "col_scale": "float32", "order": "int32"}
_OFFSETS = ("none", "zero", "min")  # indexed by kreg_group_offset
_STRIP_COLUMNS, _STRIP_DEPTH = 16, 64  # as in kreg/quantized.h


class Form(NamedTuple):
    """The keys of a product that describe its weights."""

    n: int
    k: int
    b_type: str
    scale_type: str
    group_size: int
    group_offset: str
    b_zero: int

    @staticmethod
    @functools.lru_cache(None)
    def parse(words: str) -> "Form":
        try:
            given = dict(word.split("=") for word in words.split())
            form = Form(*[kind(given.pop(name)) for name, kind in Form.__annotations__.items()])
        except (KeyError, ValueError):
            form = None
        is_known = (
            form and form.b_type in CODE_BITS and form.scale_type in SCALE_BYTES and form.group_offset in _OFFSETS
        )
        if form is None or given or not is_known or min(form.n, form.k, form.group_size) < 1:
            raise ValueError(f"form: {words!r} does not describe quantised weights")
        return form

    @staticmethod
    def from_numbers(numbers: "FormNumbers") -> "Form":
        n, k, b_type, scale_type, group_size, offset, zero = numbers
        return Form(n, k, TYPES[b_type].name, TYPES[scale_type].name, group_size, _OFFSETS[offset], zero)

    def numbers(self) -> "FormNumbers":
        n, k, b_type, scale_type, group_size, offset, zero = self
        return n, k, TYPE_NUMBERS[b_type], TYPE_NUMBERS[scale_type], group_size, _OFFSETS.index(offset), zero

    def words(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self._asdict().items())

    def shapes(self, stack: Shape = ()) -> dict[str, Shape | None]:
        """Those of the arrays. The last two may also be missing."""
        groups, depth = -(-self.k // self.group_size), -(-self.k // _STRIP_DEPTH) * _STRIP_DEPTH
        scales = (*stack, groups, self.n * SCALE_BYTES[self.scale_type])
        return {
            "codes": (*stack, -(-self.n // _STRIP_COLUMNS), _STRIP_COLUMNS * depth * CODE_BITS[self.b_type] // 8),
            "scales": scales,
            "offsets": {"none": None, "zero": (*stack, groups, self.n), "min": scales}[self.group_offset],
            "col_scale": (*stack, self.n),
            "order": (self.k,),
        }


@dataclass(frozen=True, eq=False, repr=False)
class QuantizedWeights(Generic[Array]):
    """The weights of a linear layer, or of a stack of experts, as the kernels read them on any device."""

    form: str  # in the words of a problem
    codes: Array
    scales: Array  # as bytes, like the offsets, since NumPy lacks most of their types
    offsets: Array | None = None
    col_scale: Array | None = None  # a factor for each output
    order: Array | None = None  # the inputs in the order of the codes

    def __post_init__(self) -> None:
        arrays = self.arrays()
        for name, shape in Form.parse(self.form).shapes(self.shape[:-2][:1]).items():
            wanted = shape and f"{ARRAYS[name]} of shape {shape}"
            found = f"{dtype_name(arrays[name])} of shape {tuple(arrays[name].shape)}" if name in arrays else None
            if found != wanted and (found or name not in ("col_scale", "order")):
                raise ValueError(f"{name}: must be {wanted} in weights of the form {self.form!r}, not {found}")

    def arrays(self) -> dict[str, Any]:
        """Those that it has, by name. With `form`, they are all that needs saving."""
        return {name: array for name in ARRAYS if (array := getattr(self, name)) is not None}

    @property
    def shape(self) -> Shape:
        """(outputs, inputs), after the number of experts if it is a stack."""
        codes: Any = self.codes
        return (*codes.shape[:-2], *Form.parse(self.form)[:2])

    @property
    def bits_per_weight(self) -> float:
        return 8 * int(sum(array.nbytes for array in self.arrays().values())) / math.prod(self.shape)

    def map(self, function: Callable[[Array], Other]) -> "QuantizedWeights[Other]":
        """The same weights elsewhere, as in `weights.map(torch.from_numpy).map(torch.Tensor.cuda)`."""
        return QuantizedWeights(self.form, **{name: function(array) for name, array in self.arrays().items()})

    def __getitem__(self, expert: int | slice) -> "QuantizedWeights[Array]":
        if len(self.shape) != 3:
            raise TypeError("only a stack of experts can be indexed")
        return replace(self, **{name: array[expert] for name, array in self.arrays().items() if name != "order"})

    def dequantize(self) -> Array:
        """The weights in f32, on their device. The host computes them."""
        host = Host(self.codes)
        arrays = {name: host.fetch(name, array) for name, array in self.arrays().items()}
        values = host.empty(self.shape, "float32")
        codes, scales, offsets, *rest = map(memory_of, (*map(arrays.get, ARRAYS), values))
        numbers, batch = Form.parse(self.form).numbers(), math.prod(self.shape[:-2])
        _native.dequantize(numbers, batch, codes, scales, offsets, *[address for address, _ in rest])
        result: Array = host.send(values)
        return result

    def __repr__(self) -> str:
        return f"QuantizedWeights({self.form!r}, shape={self.shape}, bits_per_weight={self.bits_per_weight:.3g})"


def import_weights(
    format: str,
    tensors: Mapping[str, Array | float | None],
    *,
    n: int | None = None,
    k: int | None = None,
    group: int | None = None,
    type: str | None = None,
    scale_type: str | None = None,
) -> QuantizedWeights[Array]:
    """Converts one layer's `tensors`, which have the names that a checkpoint of that `format` gives them.

    `n` outputs, `k` inputs, the size of a `group` and the `type` of the codes are needed only where the tensors do not
    settle them. A `scale_type` rounds the scales; by default nothing is lost. The result lies where the tensors do.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f"tensors: expected a dict of arrays by their names, not {tensors.__class__.__name__}")
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    arrays = [tensor for tensor in given.values() if not isinstance(tensor, Real)]
    if not arrays:
        raise ValueError("tensors: holds no array")
    host = Host(arrays[0])
    fetched = {name: host.fetch(name, tensor) for name, tensor in given.items()}
    sizes = {"n": n, "k": k, "group": None if group == -1 else group}  # GPTQ's way to say one group
    if format.lower() == "nf4":
        fetched = {name.removeprefix("weight."): tensor for name, tensor in fetched.items()}  # as a state dict has them
        _read_quant_state(host, fetched, sizes)
    for name, size in sizes.items():
        if size is not None and size < 1:
            raise ValueError(f"{name}: must be positive, not {size}")

    described = tuple(
        (name, memory_of(each), type_number(name, each), tuple(each.shape)) for name, each in fetched.items()
    )
    types = _type_number("type", type, CODE_BITS), _type_number("scale_type", scale_type, SCALE_BYTES)
    try:
        _owner, numbers, experts, addresses = _native.import_weights(
            format, described, sizes["n"] or 0, sizes["k"] or 0, sizes["group"] or 0, *types
        )
    except ValueError as error:
        raise ValueError(str(error).replace("group_size:", "group:").replace("b_type:", "type:")) from None

    form, results = Form.from_numbers(numbers), {}
    for (name, shape), address in zip(form.shapes((experts,) if experts else ()).items(), addresses, strict=True):
        if address and shape:
            array = host.empty(shape, ARRAYS[name])
            ctypes.memmove(memory_of(array)[0], address, array.nbytes)
            results[name] = host.send(array)
    return QuantizedWeights(form.words(), **results)


def quantize(
    weight: Array, type: str = "u4", *, group: int | None = 128, scale_type: str | None = None
) -> QuantizedWeights[Array]:
    """Rounds an (outputs, inputs) matrix, or a stack of them, to the nearest codes of that `type`.

    Each `group` of inputs gets a scale, or with None, each output does. It is f16 for f16 weights, and otherwise bf16.
    """
    return import_weights("float", {"weight": weight}, group=group, type=type, scale_type=scale_type)


def _type_number(argument: str, name: str | None, known: Mapping[str, int]) -> int:
    if name is not None and name not in known:
        raise ValueError(f"{argument}: must be one of {', '.join(known)}, not {name!r}")
    return TYPE_NUMBERS[name or "none"]


def _read_quant_state(host: Host, tensors: dict[str, Any], sizes: dict[str, int | None]) -> None:
    """bitsandbytes saves its sizes as a tensor that holds JSON."""
    name = "quant_state.bitsandbytes__nf4"
    if name not in tensors:
        return
    text = tensors.pop(name)
    try:
        state = json.loads(ctypes.string_at(*memory_of(text)))
        (n, k), group = state["shape"], state["blocksize"]
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{name}: must be JSON with a blocksize and the shape of a matrix") from None
    if state.get("nested_blocksize", 256) != 256:
        raise NotImplementedError(f"{name}: nested blocks must have 256 scales, not {state['nested_blocksize']}")
    if "nested_offset" in state:
        tensors["nested_offset"] = host.fetch("nested_offset", state["nested_offset"])
    for key, size in {"n": n, "k": k, "group": group}.items():
        if sizes[key] not in (None, size):
            raise ValueError(f"{key}: is given as {sizes[key]}, but {name} makes it {size}")
        sizes[key] = size
