"""Matrix products: NumPy's rules for shapes, and a gemm's keys from strides."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from kreg._call import Description, Keys, Operation, Value, call
from kreg._frameworks import Array
from kreg._operands import Holds, Operands
from kreg._view import LayoutError, Shape, View, packed_strides

SCALED_BLOCK = 128  # the side of a block of fp8 numbers that share a scale


def matmul(
    a: Array,
    b: Array,
    *,
    out: Array | None = None,
    bias: Array | None = None,
    residual: Array | None = None,
    row_scale: Array | None = None,
    col_scale: Array | None = None,
    **keys: Value | Array,
) -> Array:
    """`activation(alpha * row_scale * col_scale * (a @ b) + bias + beta * residual)`, shaped as by `numpy.matmul`.

    Each matrix needs adjacent elements along its rows or its columns. `beta` defaults to 1 if there is a `residual`,
    which may be `out`. The epilogue's other operands go by their names too: `mask`, `column_sums`, `pre_activation`,
    and single numbers on the device, such as `a_scale`.

    With `ends`, each matrix of `b` multiplies its own range of the rows of `a`, which `row_index` may gather. If `b` is
    one matrix, `ends` cuts the sum instead, and each range gives a matrix. With `gate`, the result has half the
    columns. `a_group_scales` and `b_group_scales` scale blocks of fp8 factors.
    """
    return call(MATMUL, (a, b, residual, out, bias, row_scale, col_scale), keys)


class _Axis(NamedTuple):
    size: int
    strides: dict[str, int]  # by the operand's name in the keys

    def continues(self, inner: "_Axis") -> bool:
        return all(stride == inner.size * inner.strides[name] for name, stride in self.strides.items())


@dataclass(frozen=True)
class _Matrices:
    """An operand, with an axis for each of the result's batch axes, then rows and columns."""

    view: View
    shape: Shape
    strides: Shape

    def leading_dimension(self, layout: str) -> int | None:
        """None if the matrices do not have this layout."""
        outer, inner = (-2, -1) if layout == "row" else (-1, -2)
        length = self.shape[inner]
        if 0 in self.shape:
            return length
        if length > 1 and self.strides[inner] != 1:
            return None
        if self.shape[outer] == 1:
            return length
        return self.strides[outer] if self.strides[outer] >= length else None

    def layouts(self) -> list[str]:
        """Those that fit, best first: a vector is one long line."""
        preferred = ("col", "row") if self.shape[-1] == 1 else ("row", "col")
        fitting = [layout for layout in preferred if self.leading_dimension(layout) is not None]
        if not fitting:
            raise self.view.misfit("must have adjacent elements along its rows or its columns, which may not overlap")
        return fitting

    def with_rows(self, rows: int, stride: int) -> "_Matrices":
        return replace(self, shape=(*self.shape[:-2], rows, self.shape[-1]), strides=(stride, self.strides[-1]))


def _spread(view: View, shape: Shape, missing: tuple[int, ...]) -> _Matrices:
    """Broadcasts to `shape`, given the matrix axes (-1, then -2) that a vector lacks."""
    sizes, strides = list(view.shape), list(view.strides)
    for axis in missing:
        position = len(sizes) + 1 + axis
        sizes.insert(position, 1)
        strides.insert(position, 0)
    strides = [0 if size == 1 or 0 in shape else stride for size, stride in zip(sizes, strides, strict=True)]
    if min(strides) < 0:
        raise view.misfit("must not run backwards")
    return _Matrices(view, shape, (0,) * (len(shape) - len(sizes)) + tuple(strides))


def _batch_shape(a: View, b: View) -> Shape:
    pairs = list(itertools.zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1))
    if any(ours != theirs and 1 not in (ours, theirs) for ours, theirs in pairs):
        raise ValueError(f"the batch axes of shapes {a.shape} and {b.shape} do not broadcast")
    return tuple(theirs if ours == 1 else ours for ours, theirs in reversed(pairs))


def _batch_axes(batch: Shape, stored: dict[str, _Matrices]) -> list[_Axis]:
    """The fewest axes that visit the matrices in order."""
    if 0 in batch:
        return [_Axis(0, dict.fromkeys(stored, 0))]
    axes: list[_Axis] = []
    for index, size in enumerate(batch):
        axis = _Axis(size, {name: matrices.strides[index] for name, matrices in stored.items()})
        if size > 1:
            merges = axes and axes[-1].continues(axis)
            axes.append(_Axis(axes.pop().size * size, axis.strides) if merges else axis)
    return axes


def _as_more_rows(axis: _Axis, stored: dict[str, _Matrices]) -> dict[str, _Matrices] | None:
    """The operands with `axis` folded into their rows, if it shares `b`: one tall product fills its tiles better."""
    if axis.strides["b"] != 0:
        return None
    folded = {"b": stored["b"]}
    for name in stored.keys() - {"b"}:
        rows, step = stored[name].shape[-2], axis.strides[name]
        if rows != 1 and step != rows * stored[name].strides[-2]:
            return None
        folded[name] = stored[name].with_rows(rows * axis.size, step if rows == 1 else stored[name].strides[-2])
        if folded[name].leading_dimension("row") is None:
            return None
    return folded


def _storage_keys(stored: dict[str, _Matrices], axes: list[_Axis], row_major: tuple[str, ...] = ()) -> Keys:
    if len(axes) > 2:
        raise LayoutError("the arrays' batch axes must merge into at most two: expand them and make them contiguous")
    layouts = {name: matrices.layouts() for name, matrices in stored.items()}
    for name in row_major:
        if "row" not in layouts[name]:
            raise stored[name].view.misfit("must have adjacent elements along its rows")
        layouts[name] = ["row"]
    if "c" in stored:
        layouts["c"] = layouts["out"] = [layout for layout in layouts["out"] if layout in layouts["c"]]
        if not layouts["out"]:
            raise stored["c"].view.misfit("must be row-major or column-major as the output is")

    keys: Keys = {"batch": 1, "heads": 1} | {f"{name}_layout": layouts[name][0] for name in ("a", "b", "out")}
    for name, matrices in stored.items():
        keys[f"ld{name[0]}"] = matrices.leading_dimension(layouts[name][0]) or 0
    for (count, stride), axis in zip((("batch", "batch_stride"), ("heads", "head_stride")), axes, strict=False):
        keys[count] = axis.size
        keys |= {f"{name}_{stride}": step for name, step in axis.strides.items()}
    return keys


def _output_columns(n: int, given: Keys) -> int:
    return n if given.get("gate", "none") == "none" else n // 2


def _output(operands: Operands, shape: Shape) -> View:
    for view in filter(None, (operands.out, operands.residual)):
        view.require_shape(shape)
    return operands.out or replace(operands.a, name="out", shape=shape, strides=packed_strides(shape))


def _block_scale_keys(operands: Operands, given: Keys, rows: int, n: int, k: int, experts: Shape = ()) -> Keys:
    of_a, of_b = operands.extras.get("a_group_scales"), operands.extras.get("b_group_scales")
    if not of_a:
        return {}
    if not of_b:
        raise ValueError("b_group_scales: must be given with a_group_scales")
    groups = -(-k // SCALED_BLOCK)
    by_column = given.get("group_columns", 1 if of_b.shape == (*experts, groups, n) else SCALED_BLOCK) == 1
    of_a.require_shape((groups, rows))
    of_b.require_shape((*experts, groups, n) if by_column else (*experts, -(-n // SCALED_BLOCK), groups))
    of_a.require_packed()
    of_b.require_packed()
    return {"scale_type": of_a.type, "group_size": SCALED_BLOCK, "group_columns": 1 if by_column else SCALED_BLOCK}


def _describe_grouped(operands: Operands, given: Keys) -> Description:
    a, b, experts = operands.a, operands.b, operands.extras["ends"].length()
    if len(a.shape) != 2 or len(b.shape) not in (2, 3):
        raise ValueError(f"with ends, {a.name} must have 2 axes and {b.name} 2 or 3, not {a.shape} and {b.shape}")
    (rows, k), n, cuts_rows = a.shape, b.shape[-1], len(b.shape) == 3
    b.require_shape((experts, k, n) if cuts_rows else (k, n))
    index = operands.extras.get("row_index")
    m, columns = index.length() if index else rows, _output_columns(n, given)
    if m and not rows:
        raise ValueError(f"row_index: {a.name} has no rows to pick")

    out = _output(operands, (m, columns) if cuts_rows else (experts, m, columns))
    operands.require_extras(out, m, n, experts=(experts,))
    sizes = {"a": (a, rows, k), "b": (b, k, n), "out": (out, m, columns)}
    stored = {name: _spread(view, (experts, *size), ()) for name, (view, *size) in sizes.items()}
    axis = _Axis(experts, {name: matrices.strides[0] for name, matrices in stored.items()})
    keys: Keys = {"op": "gemm", "m": m, "n": n, "k": k, "ragged": "m" if cuts_rows else "k"}
    keys["a_rows"] = rows if index else 0
    keys |= _storage_keys(stored, [axis], ("a", "out") if cuts_rows else ())
    keys |= _block_scale_keys(operands, given, rows, n, k, (experts,))
    return Description(keys, out.shape, out.strides, m * n * k)


def _describe(operands: Operands, given: Keys) -> Description:
    if "ends" in operands.extras:
        return _describe_grouped(operands, given)
    if "row_index" in operands.extras:
        raise ValueError("row_index: gathers the rows of a grouped product, but no ends were given")
    a, b = operands.a, operands.b
    if not a.shape or not b.shape:
        raise ValueError(f"{a.name} and {b.name} must each have at least one axis")
    no_rows = (-2,) if len(a.shape) == 1 else ()
    no_columns = (-1,) if len(b.shape) == 1 else ()
    m, k = (1, *a.shape)[-2:]
    depth, n = (*b.shape, 1) if no_columns else b.shape[-2:]
    if k != depth:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not multiply: {k} is not {depth}")
    batch, columns = _batch_shape(a, b), _output_columns(n, given)
    out = _output(operands, batch + (() if no_rows else (m,)) + (() if no_columns else (columns,)))
    operands.require_extras(out, m, n, batch)
    scales = _block_scale_keys(operands, given, m, n, k)
    products = math.prod(batch) * m * n * k

    stored = {"a": _spread(a, (*batch, m, k), no_rows), "b": _spread(b, (*batch, k, n), no_columns)}
    for name, result in (("out", out), ("c", operands.residual)):
        if result:
            stored[name] = _spread(result, (*batch, m, columns), no_columns + no_rows)
    axes = _batch_axes(batch, stored)
    rows_are_alike = not (scales or operands.holding(Holds.ROWS) or operands.holding(Holds.BATCH_COLUMNS))
    if axes and rows_are_alike and (folded := _as_more_rows(axes[-1], stored)):
        stored, m = folded, m * axes.pop().size
    keys: Keys = {"op": "gemm", "m": m, "n": n, "k": k, **scales}
    keys |= _storage_keys(stored, axes, () if columns == n else ("out",))
    return Description(keys, out.shape, out.strides, products)


def _describe_linear(operands: Operands, given: Keys) -> Description:
    """Transposing here, once for each plan, spares each call the making of a view."""
    weight = operands.b
    if len(weight.shape) != 2:
        raise ValueError(f"weight: must have 2 axes, not {len(weight.shape)}")
    if operands.a.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"input and weight must end in axes of one size, not {operands.a.shape} and {weight.shape}")
    transposed = replace(weight, shape=weight.shape[::-1], strides=weight.strides[::-1])
    return _describe(replace(operands, b=transposed), given)


MATMUL = Operation(("a", "b"), _describe)
LINEAR = Operation(("input", "weight"), _describe_linear)
