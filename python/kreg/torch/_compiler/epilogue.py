"""Finds the operations after a product that its epilogue can do, and computes the epilogue's operands."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch._inductor.inductor_prims import force_stride_order
from torch.fx import Node

from kreg.torch._compiler.activations import find_activation, keeps_values
from kreg.torch._compiler.nodes import (
    CAST,
    MATRIX_PRODUCTS,
    PRODUCTS,
    RESHAPES,
    aten,
    call,
    equal,
    inverse,
    is_tensor,
    is_view,
    shape_of,
    value,
)
from kreg.torch._compiler.operators import CONV, MATMUL
from kreg.torch._compiler.weights import Weights

_ADD, _SUB, _MUL = aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor


class Operands(NamedTuple):
    """The last arguments of an operator."""

    bias: Node | None
    scale: Node | None
    residual: Node | None
    activation: str
    slope: float
    residual_last: bool

    def with_joined_scale(self, weights: Weights) -> "Operands":
        return self._replace(scale=weights.vector("scale", self.scale))


@dataclass(frozen=True)
class Epilogue:
    """The operations from a product up to `end`."""

    product: Node
    end: Node
    channel_axis: int  # of `end`
    nodes: tuple[Node, ...] = ()
    views: tuple[Node, ...] = ()
    affine: tuple[tuple[Any, Node], ...] = ()  # operations with a number for each channel, such as batch norm's
    residual: Node | None = None
    views_before_residual: int = 0
    activation: str = "none"
    slope: float = 0.0
    residual_last: bool = False

    def through(self, *nodes: Node, **changes: Any) -> "Epilogue":
        return replace(self, end=nodes[-1], nodes=self.nodes + nodes, **changes)

    def operands(self, bias: Node | None, weights: Weights) -> Operands:
        """Given the product's own bias. The caller either joins the scale or folds it into a filter."""
        bias, scale = self._vectors(bias, weights)
        residual = self.residual
        for view in reversed(self.views[: self.views_before_residual]):
            if view.target is aten.permute.default:
                residual = call(view.graph, view.target, residual, inverse(view.args[1]))
            else:
                residual = call(view.graph, aten.reshape.default, residual, shape_of(self.product))
        return Operands(bias, scale, residual, self.activation, self.slope, self.residual_last)

    def _vectors(self, bias: Node | None, weights: Weights) -> tuple[Node | None, Node | None]:
        graph = self.end.graph

        def flat(vector: Node) -> Node:
            return call(graph, aten.reshape.default, vector, [-1])

        def wide(vector: Node) -> Node:
            return call(graph, CAST, flat(vector), torch.float32)

        if not self.affine:
            return bias, None
        if bias is None and len(self.affine) == 1 and self.affine[0][0] is _ADD:
            return flat(self.affine[0][1]), None
        bias, scale = bias and wide(bias), None
        for operation, operand in self.affine:
            vector = wide(operand)
            if operation is _SUB:
                vector = call(graph, aten.neg.default, vector)
            if operation in (_ADD, _SUB):
                bias = call(graph, _ADD, bias, vector) if bias else vector
            else:
                bias = bias and call(graph, _MUL, bias, vector)
                scale = call(graph, _MUL, scale, vector) if scale else vector
        return weights.vector("bias", bias), scale

    def viewed(self, result: Node) -> Node:
        """The operator's result in the shape of `end`."""
        for view in self.views:
            result = call(result.graph, view.target, result, *view.args[1:])
        return result


def _is_stored(node: Node) -> bool:
    """Whether it is in memory anyway. Otherwise, Inductor does better to compute it where it is added."""
    if node.op == "placeholder" or node.target in (*PRODUCTS, MATMUL, CONV) or len(node.users) > 1:
        return True
    return is_view(node) and _is_stored(node.args[0])


def _will_be_stored(node: Node) -> bool:
    """If not, adding a residual early would spare no pass over memory."""
    if len(node.users) != 1:
        return True
    (user,) = node.users
    return (
        user.op == "output"
        or user.target in (*PRODUCTS, force_stride_order)
        or (is_view(user) and _will_be_stored(user))
    )


def _is_per_channel(operand: Node, epilogue: Epilogue) -> bool:
    shape, whole = tuple(value(operand).shape), tuple(value(epilogue.end).shape)
    wanted = tuple(size if axis == epilogue.channel_axis else 1 for axis, size in enumerate(whole))
    return equal((1,) * (len(whole) - len(shape)) + shape, wanted)


def _through_view(epilogue: Epilogue, view: Node) -> Epilogue | None:
    before, after = value(epilogue.end).shape, value(view).shape
    is_permuted = any(earlier.target is aten.permute.default for earlier in epilogue.views)
    only_splits_rows = epilogue.product.target in MATRIX_PRODUCTS and not is_permuted
    if view.target is aten.permute.default:
        axis = inverse(view.args[1])[epilogue.channel_axis]
    elif only_splits_rows and after and equal(before[-1], after[-1]):
        axis = len(after) - 1
    else:
        return None
    return epilogue.through(view, channel_axis=axis, views=(*epilogue.views, view))


def _through_arithmetic(epilogue: Epilogue, node: Node, dtype: torch.dtype, weights: Weights) -> Epilogue | None:
    first, second = node.args
    other = second if first is epilogue.end else first
    if other is epilogue.end or not is_tensor(other) or (other is first and node.target is _SUB):
        return None
    if epilogue.residual or value(other).device != value(node).device:
        return None
    is_active = epilogue.activation != "none"
    is_weight = other in weights and value(other).dtype in (dtype, torch.float32)
    if is_weight and not is_active and _is_per_channel(other, epilogue):
        return epilogue.through(node, affine=(*epilogue.affine, (node.target, other)))
    is_alike = value(other).dtype == dtype and equal(tuple(value(other).shape), tuple(value(epilogue.end).shape))
    if node.target is _ADD and is_alike and _is_stored(other):
        return epilogue.through(
            node, residual=other, views_before_residual=len(epilogue.views), residual_last=is_active
        )
    return None


def _extended(epilogue: Epilogue, dtype: torch.dtype, weights: Weights) -> Epilogue | None:
    if epilogue.activation == "none" and (found := find_activation(epilogue.end, dtype)):
        return epilogue.through(*found.nodes, activation=found.name, slope=found.slope)
    if len(epilogue.end.users) != 1:
        return None
    (node,) = epilogue.end.users
    if keeps_values(node, dtype):
        return epilogue.through(node)
    if node.target in (aten.permute.default, *RESHAPES):
        return _through_view(epilogue, node)
    if node.target in (_ADD, _SUB, _MUL) and not node.kwargs:
        return _through_arithmetic(epilogue, node, dtype, weights)
    return None


def longest_epilogue(empty: Epilogue, weights: Weights) -> Epilogue:
    """The longest that ends in the product's own type, and not in a view or a copy."""
    dtype = value(empty.end).dtype
    ends, epilogue = [empty], _extended(empty, dtype, weights)
    is_narrow = True
    while epilogue:
        end = epilogue.end
        computes = not (end in epilogue.views or keeps_values(end, dtype))
        was_narrow, is_narrow = is_narrow, value(end).dtype == dtype
        if is_narrow and (computes or not was_narrow or epilogue.activation != ends[-1].activation):
            ends.append(epilogue)
        epilogue = _extended(epilogue, dtype, weights)
    return next(found for found in reversed(ends) if not found.residual or _will_be_stored(found.end))
