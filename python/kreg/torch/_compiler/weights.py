"""What is computed from the weights alone: the vectors of epilogues, and filters that are scaled or reordered.

Nothing is kept between calls, because PyTorch cannot tell whether a weight has changed: a write through `.data`, or by
a CUDA graph, leaves no trace. Instead, each call computes them all together, in a launch or two.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch.fx import Graph, Node

from kreg.torch._compiler.nodes import (
    CAST,
    RESHAPES,
    aten,
    call,
    has_tag,
    inverse,
    is_static,
    is_tensor,
    is_view,
    value,
)
from kreg.torch._compiler.operators import JOIN

_MOST_JOINED = 64  # each thread of the kernel passes over every vector
_VECTOR_ALIGNMENT = 4  # numbers of f32, which make the 16 bytes that fast kernels need


class Weights:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._derived: set[Node] = set()  # from the graph's inputs, by cheap operations
        self._vectors: dict[tuple[str, torch.device], list[Node]] = defaultdict(list)
        self._filters: list[Node] = []
        self._joined: dict[tuple[Node, ...], Node] = {}
        for node in graph.nodes:
            is_cheap = node.target is CAST or is_view(node) or has_tag(node, torch.Tag.pointwise)
            is_derived = is_cheap and self._derived.issuperset(node.all_input_nodes)
            if node.op in ("placeholder", "get_attr") or is_derived:
                self._derived.add(node)

    def __contains__(self, node: object) -> bool:
        return is_tensor(node) and node in self._derived

    def vector(self, role: str, node: Node | None) -> Node | None:
        """Has it computed together with the others."""
        if node and isinstance(value(node).numel(), int):
            self._vectors[role, value(node).device].append(node)
        return node

    def can_prepare(self, filter: Node) -> bool:
        return filter in self and is_static(filter)

    def filter(self, filter: Node, scale: Node | None, channels_last: bool) -> Node:
        """Has it multiplied by a scale for each output channel, and packed, together with the others."""
        tensor = value(filter)
        order = [0, *range(2, tensor.ndim), 1] if channels_last else list(range(tensor.ndim))
        if scale:
            column = call(self._graph, aten.reshape.default, scale, [-1] + [1] * (tensor.ndim - 1))
            filter = call(self._graph, CAST, call(self._graph, aten.mul.Tensor, filter, column), tensor.dtype)
        elif tensor.permute(order).is_contiguous():
            return filter
        moved = call(self._graph, aten.permute.default, filter, order)
        flat = call(self._graph, aten.reshape.default, moved, [-1])
        self._filters.append(flat)
        packed = call(self._graph, aten.reshape.default, flat, list(value(moved).shape))
        return call(self._graph, aten.permute.default, packed, inverse(order))

    def compute_together(self) -> None:
        early = _with_ancestors([node for nodes in (self._filters, *self._vectors.values()) for node in nodes])
        body = next(node for node in self._graph.nodes if node.op != "placeholder" and node not in early)
        for node in sorted(early):
            if node.op != "placeholder":
                body.prepend(node)
        readers = {node: node.users.keys() - early for nodes in self._vectors.values() for node in nodes}
        with self._graph.inserting_before(body):
            for vectors in self._vectors.values():
                for first in range(0, len(vectors), _MOST_JOINED):
                    self._join(vectors[first : first + _MOST_JOINED], readers)
            if len(self._filters) > 1:
                self._copy_filters()

    def _join(self, vectors: list[Node], readers: dict[Node, set[Node]]) -> None:
        joined, start = self._end_to_end(vectors), 0
        for vector in vectors:
            piece = call(self._graph, aten.slice.Tensor, joined, 0, start, start + value(vector).numel())
            vector.replace_all_uses_with(piece, readers[vector].__contains__)
            start += value(vector).numel() + _gap(vector)

    def _end_to_end(self, vectors: Sequence[Node]) -> Node:
        """An operation in which they all end comes after the joining, so that the kernel has its code only once."""
        sources = tuple(map(_before_views, vectors))
        if sources not in self._joined:
            first = sources[0]
            if _operation(first) and all(_operation(source) == _operation(first) for source in sources):
                columns = zip(*(source.args for source in sources), strict=True)
                operands = [self._end_to_end(column) if is_tensor(column[0]) else column[0] for column in columns]
                self._joined[sources] = call(self._graph, first.target, *operands)
            else:
                self._joined[sources] = call(self._graph, JOIN, [self._padded(vector) for vector in vectors])
        return self._joined[sources]

    def _padded(self, vector: Node) -> Node:
        flat, gap = call(self._graph, aten.reshape.default, vector, [-1]), _gap(vector)
        return call(self._graph, aten.constant_pad_nd.default, flat, [0, gap]) if gap else flat

    def _copy_filters(self) -> None:
        # Inductor makes one kernel of a foreach operation and the pointwise operations that feed it.
        copies = call(self._graph, aten._foreach_mul.Scalar, self._filters, 1)
        for index, node in enumerate(self._filters):
            node.replace_all_uses_with(
                call(self._graph, operator.getitem, copies, index), lambda user: user is not copies
            )


def _gap(vector: Node) -> int:
    return int(-value(vector).numel() % _VECTOR_ALIGNMENT)


def _before_views(vector: Node) -> Node:
    """Those that keep the order of its numbers."""
    keeps_order = vector.target in (*RESHAPES, aten.unsqueeze.default)
    return _before_views(vector.args[0]) if keeps_order else vector


def _operation(node: Node) -> object:
    """All but the tensors of a pointwise operation that broadcasts none of them. Otherwise None."""
    if not (node.target is CAST or has_tag(node, torch.Tag.pointwise)) or node.kwargs:
        return None
    tensor = value(node)
    for source in node.all_input_nodes:
        if not is_tensor(source) or not is_static(source) or value(source).shape != tensor.shape:
            return None
        if value(source).device != tensor.device or not tensor.ndim or not value(source).is_floating_point():
            return None
    return node.target, [value(operand).dtype if is_tensor(operand) else operand for operand in node.args]


def _with_ancestors(nodes: list[Node]) -> set[Node]:
    found, waiting = set(nodes), list(nodes)
    while waiting:
        new = set(waiting.pop().all_input_nodes) - found
        found |= new
        waiting += new
    return found
