"""Replaces the products and convolutions of a functional ATen graph, forward or backward, by kreg's operators."""

import operator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from kreg.torch._compiler.epilogue import Epilogue, longest_epilogue
from kreg.torch._compiler.excitation import find_excitation
from kreg.torch._compiler.gates import fuse_gates
from kreg.torch._compiler.narrowing import narrowed
from kreg.torch._compiler.nodes import PRODUCTS, aten, call, equal, example, is_served, is_tensor, shape_of, value
from kreg.torch._compiler.operators import CONV, CONV_GRAD, MATMUL, QUANTIZED_MATMUL, is_plain_stem
from kreg.torch._compiler.projections import merge_projections
from kreg.torch._compiler.strides import pin_strides, with_strides_of
from kreg.torch._compiler.weights import Weights
from kreg.torch._convolutions import prefers_channels_last
from kreg.torch._grouped import GROUPED_MM
from kreg.torch._quantized import QUANTIZED_LINEAR
from kreg.torch._scaled import SCALED_MM

# Past this, depthwise convolutions have fast kernels only with their channels first.
_LARGEST_CHANNELS_LAST_DEPTHWISE = 7
# A scale slows an epilogue, but scaling the filter costs a pass over that, and a share of a launch.
_LEAST_FOLDED_OUTPUTS = 1 << 20
_LEAST_OUTPUTS_FOR_EACH_WEIGHT = 4
_SAME_ARGUMENTS = {aten._grouped_mm.default: GROUPED_MM, aten._scaled_mm.default: SCALED_MM}


def _writes_early(node: Node) -> bool:
    """A functional graph's copies into its inputs come last."""
    return (
        isinstance(node.target, OpOverload) and node.target._schema.is_mutable and node.target is not aten.copy_.default
    )


def _gains_by_folding(convolution: Node) -> bool:
    _, w, _, _, _, _, transposed, *_ = convolution.args
    least = max(_LEAST_FOLDED_OUTPUTS, _LEAST_OUTPUTS_FOR_EACH_WEIGHT * value(w).numel())
    return not transposed and example(value(convolution).numel()) >= least


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._weights = Weights(graph)
        self._keeps_strides = not pin_strides(graph)
        self._keeps_order = any(map(_writes_early, graph.nodes))

    def run(self) -> None:
        for node in self._graph.nodes:
            if node.target in _SAME_ARGUMENTS and value(node).is_contiguous():  # PyTorch pads some rows
                with self._graph.inserting_before(node):
                    node.replace_all_uses_with(call(self._graph, _SAME_ARGUMENTS[node.target], *node.args))
                self._graph.erase_node(node)
        if not self._keeps_order:
            fuse_gates(self._graph)
        for node in list(self._graph.nodes):
            if node.target not in (*PRODUCTS, aten.convolution_backward.default) or not is_served(node):
                continue
            if node.target is aten.convolution.default:
                self._convolution(node)
            elif node.target is aten.convolution_backward.default:
                self._convolution_backward(node)
            elif node.target is QUANTIZED_LINEAR:
                self._quantized_product(node)
            else:
                self._product(node)
        self._weights.compute_together()
        if not (self._keeps_strides or self._keeps_order):
            merge_projections(self._graph, "cuda")  # a CPU has no launches to spare

    def _epilogue(self, node: Node, channel_axis: int, bias: Node | None) -> Epilogue:
        empty = Epilogue(node, node, channel_axis)
        if self._keeps_order or value(node).dtype == torch.float64 or not (bias is None or bias in self._weights):
            return empty
        return longest_epilogue(empty, self._weights)

    def _replace(self, node: Node, epilogue: Epilogue, result: Node) -> None:
        self._substitute(epilogue.end, epilogue.viewed(result))
        for replaced in reversed((node, *epilogue.nodes)):
            self._graph.erase_node(replaced)

    def _substitute(self, old: Node, new: Node) -> None:
        old.replace_all_uses_with(with_strides_of(old, new) if self._keeps_strides else new)

    def _product(self, node: Node) -> None:
        *addends, a, b = node.args
        alpha, beta = float(node.kwargs.get("alpha", 1)), float(node.kwargs.get("beta", 1))
        addend = addends[0] if addends and beta != 0 else None
        shape, dtype = tuple(value(node).shape), value(node).dtype
        is_bias = addend is None or (beta == 1 and equal(tuple(value(addend).shape), shape[-1:]))
        if not is_bias:
            with self._graph.inserting_before(node):
                residual = call(self._graph, aten.expand.default, addend, shape_of(node))
                result = call(self._graph, MATMUL, a, b, dtype, alpha, beta, None, None, residual, "none", 0.0, False)
                self._replace(node, Epilogue(node, node, 0), result)
            return
        epilogue = self._epilogue(node, len(shape) - 1, addend)
        with self._graph.inserting_before(epilogue.end):
            operands = epilogue.operands(addend, self._weights).with_joined_scale(self._weights)
            a, b, alpha = narrowed(a, b, alpha)
            self._replace(node, epilogue, call(self._graph, MATMUL, a, b, dtype, alpha, 1.0, *operands))

    def _quantized_product(self, node: Node) -> None:
        *factors, bias = node.args
        epilogue = self._epilogue(node, 1, bias)
        with self._graph.inserting_before(epilogue.end):
            operands = epilogue.operands(bias, self._weights).with_joined_scale(self._weights)
            self._replace(node, epilogue, call(self._graph, QUANTIZED_MATMUL, *factors, "none", *operands))

    def _channels_last(self, x: Node, w: Node, groups: Any) -> bool:
        _, channels, *taps = value(w).shape
        is_depthwise = equal(channels, 1) and not equal(groups, 1)
        is_large = any(isinstance(size, int) and size > _LARGEST_CHANNELS_LAST_DEPTHWISE for size in taps)
        if self._keeps_strides or (is_depthwise and (is_large or len(taps) != 2)):
            return prefers_channels_last(value(x), value(w))
        return True

    def _convolution(self, node: Node) -> None:
        x, w, bias, *geometry = node.args
        channels_last = self._channels_last(x, w, geometry[-1])
        epilogue = self._epilogue(node, 1, bias)
        with self._graph.inserting_before(epilogue.end):
            operands = epilogue.operands(bias, self._weights)
            if excitation := None if self._keeps_order else find_excitation(node):
                self._replace(node, epilogue, excitation.product(w, operands.with_joined_scale(self._weights)))
                self._graph.erase_node(x)
                return
            if not self._keeps_order and self._weights.can_prepare(w):
                folded = operands.scale if _gains_by_folding(node) else None
                w = self._weights.filter(w, folded, channels_last and not is_plain_stem(value(x)))
                operands = operands._replace(scale=None) if folded else operands
            operands = operands.with_joined_scale(self._weights)
            self._replace(node, epilogue, call(self._graph, CONV, x, w, channels_last, *geometry, *operands))

    def _convolution_backward(self, node: Node) -> None:
        grad, x, w, _, *geometry, _ = node.args
        if not all(user.target is operator.getitem and is_tensor(user) for user in node.users):
            return
        channels_last = self._channels_last(x, w, geometry[-1])
        with self._graph.inserting_before(node):
            for user in sorted(node.users, key=lambda user: user.args[1]):
                if user.args[1] == 2:
                    axes = [0, *range(2, value(grad).ndim)]
                    self._substitute(user, call(self._graph, aten.sum.dim_IntList, grad, axes))
                else:
                    of_weight = user.args[1] == 1
                    self._substitute(
                        user, call(self._graph, CONV_GRAD, grad, x, w, channels_last, of_weight, *geometry)
                    )
                self._graph.erase_node(user)
        self._graph.erase_node(node)


def rewrite(graph: Graph) -> None:
    _Rewriter(graph).run()
