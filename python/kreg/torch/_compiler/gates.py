"""Fuses gated linear units, `activation(gate) * up`, whose two factors are columns of products of one input."""

import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from kreg.torch._compiler.activations import MOST_NODES, Activation, find_activation
from kreg.torch._compiler.nodes import RESHAPES, aten, call, equal, example, is_served, is_tensor, unshaped, value
from kreg.torch._compiler.operators import GATED_MATMUL, QUANTIZED_MATMUL
from kreg.torch._grouped import GROUPED_MM
from kreg.torch._quantized import QUANTIZED_LINEAR

_ACTIVATIONS = ("silu", "gelu", "gelu_tanh")
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)
# Weights in another order must be copied on each call. That takes less than the launches or the pass that it spares
# if they are small, or if the rows are many.
_MOST_COPIED_BYTES = 2 << 20
_LEAST_ROWS_FOR_EACH_DEPTH = 2


class _Factors(NamedTuple):
    a: Node
    b: Node
    ends: Node | None = None
    bias: Node | None = None


@dataclass(frozen=True)
class _Columns:
    """Some columns of a product, whose rows may have been reshaped or zeroed."""

    factors: _Factors
    part: range
    path: tuple[Node, ...]  # from the product onwards

    def through(self, *nodes: Node, part: slice = slice(None)) -> "_Columns":
        return replace(self, part=self.part[part], path=self.path + nodes)

    def last(self, *targets: object) -> Node | None:
        return next((node for node in reversed(self.path) if node.target in targets), None)


def _factors(node: Node) -> _Factors | None:
    if node.target is GROUPED_MM:
        a, b, *rest = node.args[:4]
        is_ragged = (value(a).ndim, value(b).ndim, value(a).dtype) == (2, 3, value(node).dtype)
        return _Factors(a, b, *rest) if is_ragged else None
    if node.target is QUANTIZED_LINEAR and is_served(node):
        return _Factors(*node.args[:2])
    if node.target not in (aten.mm.default, aten.bmm.default, aten.addmm.default) or not is_served(node):
        return None
    *addends, a, b = node.args
    if node.kwargs or (addends and not equal(tuple(value(addends[0]).shape), tuple(value(b).shape[1:]))):
        return None
    return _Factors(a, b, None, *addends)


def _zeroes_rows(node: Node) -> bool:
    """As `masked_fill` does for the tokens that no expert takes. Zero comes through the gate as zero."""
    mask, filler, source = node.args
    is_zero = filler.target in (aten.full.default, aten.scalar_tensor.default) and filler.args[-1] == 0
    is_by_row = value(mask).ndim > 0 and equal(value(mask).shape[-1], 1) and value(filler).ndim == 0
    return is_zero and is_by_row and equal(tuple(value(source).shape), tuple(value(node).shape))


def _is_last_axis(axis: int, tensor: Node) -> bool:
    return axis in (-1, value(tensor).ndim - 1)


def _step_back(node: Node) -> tuple[Node, slice] | None:
    """The tensor of which the node takes some columns, and which."""
    if node.target in RESHAPES and equal(tuple(value(node).shape[-1:]), tuple(value(node.args[0]).shape[-1:])):
        return node.args[0], slice(None)
    if node.target is aten.where.self and _zeroes_rows(node) and _factors(node.args[2]):
        return node.args[2], slice(None)
    if node.target is aten.slice.Tensor and len(node.args) > 3 and _is_last_axis(node.args[1], node.args[0]):
        return None if len(node.all_input_nodes) > 1 else (node.args[0], slice(*node.args[2:]))
    if node.target is operator.getitem and node.args[0].target in _SPLITS:
        (split, index), widths = node.args, [part.shape[-1] for part in value(node.args[0])]
        if len(split.all_input_nodes) == 1 and _is_last_axis((*split.args, 0)[2], split.args[0]):
            return split.args[0], slice(sum(widths[:index]), sum(widths[: index + 1]))
    return None


def _trace(node: Node) -> _Columns | None:
    if not is_tensor(node) or not value(node).ndim or not isinstance(value(node).shape[-1], int):
        return None
    if factors := _factors(node):
        return _Columns(factors, range(value(node).shape[-1]), (node,))
    step = _step_back(node)
    if not step or not (columns := _trace(step[0])):
        return None
    splits = node.args[:1] if node.target is operator.getitem else ()
    return columns.through(*splits, node, part=step[1])


def _trace_gate(active: Node) -> tuple[_Columns, Activation] | None:
    source = active
    for _ in range(MOST_NODES):
        if not source.all_input_nodes:
            break
        source = source.all_input_nodes[0]
        if columns := _trace(source):
            found = find_activation(source, value(active).dtype)
            return (columns, found) if found and found.nodes[-1] is active and found.name in _ACTIVATIONS else None
    return None


def _arrangement(gate: _Columns, up: _Columns) -> str | None:
    """kreg's name for the order of the columns, if they make up one product."""
    whole = range(value(gate.path[0]).shape[-1])
    half = len(whole) // 2
    orders = {(whole[:half], whole[half:]): "halves", (whole[::2], whole[1::2]): "pairs"}
    return orders.get((gate.part, up.part)) if gate.path[0] is up.path[0] else None


def _is_worth_copying(gate: _Columns, up: _Columns) -> bool:
    ours, theirs = gate.factors, up.factors
    if QUANTIZED_LINEAR in (gate.path[0].target, up.path[0].target):
        return False
    if value(ours.b).ndim != 2 or value(theirs.b).ndim != 2 or (ours.bias is None) != (theirs.bias is None):
        return False
    rows, depth = map(example, value(ours.a).shape)
    is_small = 2 * len(gate.part) * depth * value(ours.b).element_size() <= _MOST_COPIED_BYTES
    shares_input = unshaped(ours.a) is unshaped(theirs.a) and equal(value(ours.a).shape[1], value(theirs.a).shape[1])
    return shares_input and (is_small or rows >= _LEAST_ROWS_FOR_EACH_DEPTH * depth)


def _in_halves(graph: Graph, gate: _Columns, up: _Columns) -> _Factors:
    def joined(*tensors: Node) -> Node:
        parts = [
            call(graph, aten.slice.Tensor, tensor, 0, part.start, part.stop, part.step)
            for tensor, part in zip(tensors, (gate.part, up.part), strict=True)
        ]
        return call(graph, aten.cat.default, parts)

    def transposed(matrix: Node) -> Node:
        return call(graph, aten.permute.default, matrix, [1, 0])

    b = transposed(joined(transposed(gate.factors.b), transposed(up.factors.b)))
    return _Factors(gate.factors.a, b, None, gate.factors.bias and joined(gate.factors.bias, up.factors.bias))


def _fuse(product: Node, active: Node, other: Node) -> bool:
    """`product` multiplies `active` by `other`."""
    up = _trace(other)
    if not up or not equal(tuple(value(active).shape), tuple(value(other).shape)) or not (found := _trace_gate(active)):
        return False
    gate, activation = found
    replaced = {*gate.path, *up.path, *activation.nodes}
    zeroing = up.last(aten.where.self)
    if any(node.users.keys() - replaced - {product} for node in replaced) or gate.last(aten.where.self) is not zeroing:
        return False
    arrangement = _arrangement(gate, up)
    if not arrangement and not _is_worth_copying(gate, up):
        return False

    graph = product.graph
    with graph.inserting_before(product):
        if gate.path[0].target is QUANTIZED_LINEAR:
            *factors, bias = gate.path[0].args
            result = call(graph, QUANTIZED_MATMUL, *factors, arrangement, bias, None, None, activation.name, 0.0, False)
        else:
            factors = gate.factors if arrangement else _in_halves(graph, gate, up)
            result = call(graph, GATED_MATMUL, *factors, arrangement or "halves", activation.name)
        if zeroing:
            result = call(graph, aten.where.self, *zeroing.args[:2], result)
        if view := up.last(*RESHAPES):
            result = call(graph, aten.reshape.default, result, [*view.args[1][:-1], len(up.part)])
    product.replace_all_uses_with(result)
    for node in sorted({product, *replaced}, reverse=True):
        graph.erase_node(node)
    return True


def _has_kernels(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16) or (tensor.dtype is torch.float32 and tensor.is_cpu)


def fuse_gates(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        factors = node.all_input_nodes
        is_alike = len(factors) == 2 and all(is_tensor(x) and value(x).dtype == value(node).dtype for x in factors)
        if is_alike and _has_kernels(value(node)) and not _fuse(node, *factors):
            _fuse(node, *reversed(factors))
