"""Folds a gate, with a number for each image and channel, into the pointwise convolution that follows it.

Squeeze and excitation ends so. Each image gets a filter of its own, which spares a pass over the much larger input.
"""

import math
from typing import NamedTuple

import torch
from torch.fx import Node

from kreg.torch._compiler.epilogue import Operands
from kreg.torch._compiler.nodes import CAST, aten, call, equal, example, inverse, is_static, is_tensor, shape_of, value
from kreg.torch._compiler.operators import CONV, MATMUL

_LEAST_PIXELS_FOR_EACH_FILTER = 4


class Excitation(NamedTuple):
    x: Node
    gate: Node

    def product(self, w: Node, operands: Operands) -> Node:
        """The convolution's result, as a batch of matrix products."""
        graph, dtype = self.x.graph, value(self.x).dtype
        images, _, *size = shape_of(self.x)
        filters, channels = value(w).shape[:2]
        order = [0, *range(2, value(w).ndim), 1]

        def reshaped(node: Node, *shape: Node | int) -> Node:
            return call(graph, aten.reshape.default, node, list(shape))

        def as_rows(node: Node, width: int) -> Node:
            return reshaped(call(graph, aten.permute.default, node, order), images, -1, width)

        b = call(graph, CAST, reshaped(self.gate, images, 1, channels), torch.float32)
        b = call(graph, aten.mul.Tensor, reshaped(w, filters, channels), b)
        if operands.scale:
            b = call(graph, aten.mul.Tensor, b, reshaped(operands.scale, filters, 1))
        b = call(graph, aten.permute.default, call(graph, CAST, b, dtype), [0, 2, 1])
        operands = operands._replace(scale=None, residual=operands.residual and as_rows(operands.residual, filters))
        rows = call(graph, MATMUL, as_rows(self.x, channels), b, dtype, 1.0, 1.0, *operands)
        return call(graph, aten.permute.default, reshaped(rows, images, *size, filters), inverse(order))


def _is_pointwise(convolution: Node) -> bool:
    _, w, _, stride, padding, _, transposed, _, groups = convolution.args
    is_plain = set(stride) == {1} and set(padding) == {0} and groups == 1 and not transposed
    return is_plain and is_static(w) and math.prod(value(w).shape[2:]) == 1


def find_excitation(convolution: Node) -> Excitation | None:
    source, w, *_ = convolution.args
    if source.target is not aten.mul.Tensor or len(source.users) != 1 or not all(map(is_tensor, source.args)):
        return None
    images, channels, *size = value(source).shape
    dtype = value(source).dtype
    if dtype == torch.float64 or not _is_pointwise(convolution) or not 0 < example(images) < math.inf:
        return None
    if example(math.prod(size)) < _LEAST_PIXELS_FOR_EACH_FILTER * value(w).shape[0]:
        return None
    for x, gate in (source.args, source.args[::-1]):
        has_channels_last = x.target is CONV and x.args[2] and equal(tuple(value(x).shape), (images, channels, *size))
        is_gate = equal(tuple(value(gate).shape), (images, channels, *[1] * len(size)))
        if has_channels_last and is_gate and value(x).dtype == value(gate).dtype == dtype:
            return Excitation(x, gate)
    return None
