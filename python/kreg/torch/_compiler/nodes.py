"""Reading and adding the nodes of an ATen graph, each of which carries a fake tensor."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from kreg.torch._fallback import obstacle
from kreg.torch._quantized import QUANTIZED_LINEAR

aten = torch.ops.aten

CAST = torch.ops.prims.convert_element_type.default
COPIES = (aten.clone.default, aten.alias.default)
MATRIX_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default, QUANTIZED_LINEAR)
PRODUCTS = (*MATRIX_PRODUCTS, aten.convolution.default)
RESHAPES = (aten.reshape.default, aten.view.default, aten._unsafe_view.default)


def value(node: Node) -> Any:
    return node.meta.get("val")


def is_tensor(argument: object) -> bool:
    return isinstance(argument, Node) and isinstance(value(argument), torch.Tensor)


def is_served(product: Node) -> bool:
    if product.target is QUANTIZED_LINEAR:
        return equal(value(product).ndim, 2)
    tensors = [value(argument) for argument in product.args if is_tensor(argument)]
    is_alike = len({(tensor.dtype, tensor.device) for tensor in tensors}) == 1
    has_plain_numbers = all(type(number) in (int, float) for number in product.kwargs.values())
    return is_alike and has_plain_numbers and not obstacle(*tensors)


def is_static(node: Node) -> bool:
    return all(isinstance(number, int) for number in (*value(node).shape, *value(node).stride()))


def equal(a: Any, b: Any) -> bool:
    """Whether sizes, or tuples of them, are equal for every input. Asking adds no guard."""
    return bool(statically_known_true(sym_eq(a, b)))


def example(size: Any) -> float:
    """A size or stride as it is in the call that is being compiled, to guide a choice. Asking adds no guard."""
    return size if isinstance(size, int) else size.node.hint or math.inf


def inverse(order: list[int]) -> list[int]:
    """Of a permutation of axes."""
    order = [axis % len(order) for axis in order]
    return [order.index(axis) for axis in range(len(order))]


def has_tag(node: Node, tag: torch.Tag) -> bool:
    return tag in getattr(node.target, "tags", ())


def is_view(node: Node) -> bool:
    return node.target in RESHAPES or bool(getattr(node.target, "is_view", False))


def unshaped(node: Node) -> Node:
    """Before any reshapes, with which each linear layer flattens its input for itself."""
    return unshaped(node.args[0]) if node.target in RESHAPES else node


def call(graph: Graph, target: Callable[..., Any], *arguments: Any, **keywords: Any) -> Node:
    """Adds a node at the graph's point of insertion."""
    node = graph.call_function(target, arguments, keywords)
    values = map_arg(arguments, value)
    with detect_fake_mode(values):
        node.meta["val"] = target(*values, **keywords)
    return node


def size_of(tensor: Node, axis: int) -> Node | int:
    size = value(tensor).shape[axis]
    return size if isinstance(size, int) else call(tensor.graph, aten.sym_size.int, tensor, axis)


def shape_of(node: Node) -> list[Node | int]:
    """That of a product is taken from its factors, which outlive it."""
    if node.target is QUANTIZED_LINEAR:
        return [size_of(node.args[0], 0), value(node).shape[1]]
    if node.target in MATRIX_PRODUCTS:
        a, b = node.args[-2:]
        return [*(size_of(a, axis) for axis in range(value(a).ndim - 1)), size_of(b, value(b).ndim - 1)]
    return [size_of(node, axis) for axis in range(value(node).ndim)]
