"""Merges linear layers that share their input, such as attention's query, key and value, into one wider product.

Their weights are copied side by side on every call, for the reason that `weights` gives.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch._inductor.inductor_prims import force_stride_order
from torch.fx import Graph, Node

from kreg.torch._compiler.nodes import aten, call, is_static, is_view, unshaped, value
from kreg.torch._compiler.operators import CONCATENATE, MATMUL

_MOST_MERGED_BYTES = 8 << 20  # copying more takes longer than the launches that merging spares
_WIDTH_MULTIPLE = 8  # which keeps every part aligned to 16 bytes
_NO_EPILOGUE = (None, None, "none", 0.0, False)  # after the bias


class _Projection(NamedTuple):
    node: Node
    weight: Node
    bias: Node | None

    @property
    def width(self) -> int:
        return int(value(self.weight).shape[0])


def _is_packed_input(node: Node) -> bool:
    return node.op == "placeholder" and is_static(node) and value(node).is_contiguous()


def _must_be_dense(node: Node) -> bool:
    """Whether it is returned, or its strides are pinned, so that it cannot be a part of a wider result."""
    return any(
        user.op == "output" or user.target is force_stride_order or (is_view(user) and _must_be_dense(user))
        for user in node.users
    )


def _as_projection(node: Node) -> _Projection | None:
    a, b, dtype, alpha, _, bias, *epilogue = node.args
    if value(a).dtype != dtype or alpha != 1 or tuple(epilogue) != _NO_EPILOGUE:
        return None
    if b.target is not aten.permute.default or list(b.args[1]) != [1, 0] or _must_be_dense(node):
        return None
    found = _Projection(node, b.args[0], bias)
    are_plain = all(_is_packed_input(part) and value(part).dtype == dtype for part in filter(None, found[1:]))
    return found if are_plain and found.width % _WIDTH_MULTIPLE == 0 else None


def _find_groups(graph: Graph, device_type: str) -> list[list[_Projection]]:
    groups: dict[object, list[_Projection]] = defaultdict(list)
    for found in filter(None, map(_as_projection, graph.find_nodes(op="call_function", target=MATMUL))):
        source = unshaped(found.node.args[0])
        if value(source).device.type == device_type:
            groups[source, value(found.weight).shape[1]].append(found)
    return [
        group
        for group in groups.values()
        if len(group) > 1 and sum(value(member.weight).nbytes for member in group) <= _MOST_MERGED_BYTES
    ]


def _zero_bias(graph: Graph, weight: Node) -> Node:
    tensor = value(weight)
    with tensor.fake_mode:
        return call(graph, aten.full.default, [tensor.shape[0]], 0, dtype=tensor.dtype, device=tensor.device)


def _parts(graph: Graph, group: list[_Projection]) -> list[Node]:
    """The weights, flat, and then the biases if there are any."""
    parts = [call(graph, aten.reshape.default, member.weight, [-1]) for member in group]
    if any(member.bias for member in group):
        parts += [member.bias or _zero_bias(graph, member.weight) for member in group]
    return parts


def _merge(graph: Graph, group: list[_Projection], packed: Node, start: int) -> int:
    """Gives the end of the group's parts in `packed`."""
    first = group[0].node
    width, depth = sum(member.width for member in group), value(group[0].weight).shape[1]
    middle: int = start + width * depth
    end = middle + width * any(member.bias for member in group)
    with graph.inserting_before(first):
        weight = call(
            graph, aten.reshape.default, call(graph, aten.slice.Tensor, packed, 0, start, middle), [-1, depth]
        )
        bias = call(graph, aten.slice.Tensor, packed, 0, middle, end) if end > middle else None
        b = call(graph, aten.permute.default, weight, [1, 0])
        merged, column = call(graph, MATMUL, first.args[0], b, *first.args[2:5], bias, *_NO_EPILOGUE), 0
        for member in group:
            member.node.replace_all_uses_with(call(graph, aten.slice.Tensor, merged, 1, column, column + member.width))
            column += member.width
    for member in group:
        graph.erase_node(member.node)
    return end


def merge_projections(graph: Graph, device_type: str) -> None:
    batches: dict[tuple[torch.device, torch.dtype], list[list[_Projection]]] = defaultdict(list)
    for group in _find_groups(graph, device_type):
        weight = value(group[0].weight)
        batches[weight.device, weight.dtype].append(group)
    for groups in batches.values():
        with graph.inserting_before(groups[0][0].node):
            packed = call(graph, CONCATENATE, [part for group in groups for part in _parts(graph, group)])
        start = 0
        for group in groups:
            start = _merge(graph, group, packed, start)
