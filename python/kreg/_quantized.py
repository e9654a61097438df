"""The product by quantised weights."""

from dataclasses import replace
from typing import Any

from kreg._call import Description, Keys, Operation, Value, call
from kreg._frameworks import Array
from kreg._matmul import MATMUL
from kreg._operands import Operands
from kreg._view import LayoutError, packed_strides
from kreg._weights import Form, QuantizedWeights


def quantized_matmul(
    x: Array,
    weights: QuantizedWeights[Array],
    *,
    out: Array | None = None,
    bias: Array | None = None,
    residual: Array | None = None,
    row_scale: Array | None = None,
    col_scale: Array | None = None,
    **keys: Value | Array,
) -> Array:
    """`matmul(x, weights.dequantize().mT, ...)`, in the type of `x`, and without expanding the weights.

    A stack of experts multiplies a stack of inputs, or with `ends`, each expert its own range of the rows of `x`.
    """
    if not isinstance(weights, QuantizedWeights):
        raise TypeError(f"weights: expected kreg.QuantizedWeights, not {type(weights).__name__}")
    if weights.order is not None:
        x = in_order(x, weights.order)
    if weights.col_scale is not None:
        own: Any = weights.col_scale
        col_scale = own if col_scale is None else own * col_scale
    groups = {"form": weights.form, "b_group_scales": weights.scales, "b_group_offsets": weights.offsets}
    return call(QUANTIZED, (x, weights.codes, residual, out, bias, row_scale, col_scale), keys | groups)


def in_order(x: Any, order: Any) -> Any:
    """The inputs, sorted as the codes are."""
    if x.shape[-1:] != order.shape:
        raise ValueError(f"x: must end in an axis of {order.shape[0]}, but has shape {tuple(x.shape)}")
    return x.index_select(-1, order) if hasattr(x, "index_select") else x.take(order, -1)


def _reinterpret(operands: Operands, given: Keys) -> Operands:
    """The codes pass for a (k, n) matrix of their type, so that shapes follow the rules of `matmul`."""
    form, stack, extras = Form.parse(str(given["form"])), operands.b.shape[:-2], operands.extras
    views = {"codes": operands.b, "scales": extras.get("b_group_scales"), "offsets": extras.get("b_group_offsets")}
    for name, view in views.items():
        shape = form.shapes(stack)[name]
        if view is None or shape is None:
            if view or shape:
                raise ValueError(f"{name}: {'are missing from' if shape else 'are no part of'} {form.words()}")
            continue
        view.require_type("u8")
        view.require_shape(shape)
        view.require_packed()
    if operands.b.align < 16:
        raise LayoutError("codes: must start at a multiple of 16 bytes: copy them")
    if operands.a.shape[-1:] != (form.k,):
        raise ValueError(f"x: must end in an axis of {form.k}, but has shape {operands.a.shape}")
    if operands.a.type not in (("f16", "bf16", "f32") if operands.a.gpu is None else ("f16", "bf16")):
        raise TypeError(f"x: quantised weights multiply f16 or bf16, and on the CPU also f32, not {operands.a.type}")
    if stack and "col_scale" in extras and len(extras["col_scale"].shape) > 1 and "ends" not in extras:
        raise ValueError("col_scale: these experts each have their own, so pass `ends`, or multiply by one at a time")

    scaled = ["b_group_scales", *(["b_group_offsets"] if form.group_offset == "min" else [])]
    shape = (*stack, form.k, form.n)
    return replace(
        operands,
        b=replace(operands.b, type=form.b_type, shape=shape, strides=packed_strides(shape)),
        extras=extras | {name: replace(extras[name], type=form.scale_type) for name in scaled},
    )


def _describe(operands: Operands, given: Keys) -> Description:
    form = Form.parse(str(given.pop("form")))
    if "ends" in operands.extras and len(operands.b.shape) != 3:
        raise ValueError("ends: need the weights of a stack of experts")
    description = MATMUL.describe(operands, given)
    keys = description.keys
    if keys["heads"] != 1 or (keys["batch"] not in (0, 1) and keys["b_batch_stride"] == 0):
        raise operands.a.misfit("must be evenly spaced rows for each matrix of weights, as must the output")
    keys = {name: value for name, value in keys.items() if name not in ("ldb", "b_batch_stride")}
    return description._replace(keys=keys | form._asdict() | {"b_layout": "tiled"})


QUANTIZED = Operation(("x", "codes"), _describe, _reinterpret)
