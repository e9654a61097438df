"""A convolution's result gets its channels last, and so does most of what follows. Some operations must not notice."""

import operator

import torch
from torch._inductor import inductor_prims, lowering
from torch._ops import OperatorBase
from torch.fx import Graph, Node

from kreg.torch._compiler.nodes import PRODUCTS, aten, call, equal, example, inverse, is_tensor, is_view, value

_READ_STRIDES = (
    aten.as_strided,
    aten.as_strided_,
    aten.as_strided_copy,
    aten.as_strided_scatter,
    aten.resize,
    aten.resize_as,
    aten.view_as_complex,
)
_TAKE_ANY_STRIDES = ("convolution", "pool", "scaled_dot_product")


def _may_notice(node: Node) -> bool:
    target = node.target
    if node.op == "output":  # Inductor restores the strides of a whole graph's results, but not of a branch's
        return "user_visible_output_idxs" not in node.meta
    if not isinstance(target, OperatorBase):
        return False
    if getattr(target, "namespace", None) not in ("aten", "prims"):
        return True
    if target.overloadpacket in _READ_STRIDES or target is aten.view.dtype:
        return True
    runs_outside_inductor = target in lowering.fallbacks or target not in lowering.lowerings
    return runs_outside_inductor and not any(word in target.name() for word in _TAKE_ANY_STRIDES)


def _returns_a_view_and_its_base(output: Node) -> bool:
    """Autograd then makes the view again, from the base and the strides that it knew."""
    results = output.args[0]
    for index in output.meta.get("user_visible_output_idxs", ()):
        node = results[index]
        while is_view(node):
            node = node.args[0]
            if node in results:
                return True
    return False


def _base(node: Node) -> Node:
    view = node.args[0] if node.target is operator.getitem else node
    return _base(view.args[0]) if is_view(view) else node


def _read_from_base(node: Node) -> None:
    """`as_strided` reads the memory behind a view, so that is what must be pinned."""
    source, size, stride, offset = (*node.args, node.kwargs.get("storage_offset"))[:4]
    base = _base(source)
    if offset is None:
        offset = value(source).storage_offset()
    is_computed = base.op == "call_function" and equal(value(base).storage_offset(), 0)
    if is_computed and value(base).dtype == value(source).dtype:
        node.args, node.kwargs = (base, size, stride, offset), {}


def pin_strides(graph: Graph) -> bool:
    """Pins the strides of what those operations read. False if that cannot be done, so no stride may change."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        _read_from_base(node)
    if _returns_a_view_and_its_base(graph.output_node()):
        return False
    may_change: set[Node] = set()
    reads: list[tuple[Node, Node]] = []
    for node in graph.nodes:
        sources = [source for source in node.all_input_nodes if source in may_change]
        if _may_notice(node):
            reads += [(node, source) for source in sources if is_tensor(source) and value(source).ndim > 1]
        elif sources or node.target in (*PRODUCTS, aten.convolution_backward.default):
            may_change.add(node)
    if not all(_can_be_pinned(value(source)) for _, source in reads):
        return False
    for reader, source in reads:
        with graph.inserting_before(reader):
            pinned = call(graph, inductor_prims.force_stride_order, source, list(value(source).stride()))
        reader.replace_input_with(source, pinned)
    return True


def _order(tensor: torch.Tensor) -> list[int]:
    """Its axes, outermost first."""
    return sorted(range(tensor.ndim), key=lambda axis: -example(tensor.stride(axis)))


def _can_be_pinned(tensor: torch.Tensor) -> bool:
    if not all(isinstance(number, int) for number in (*tensor.shape, *tensor.stride(), tensor.storage_offset())):
        return False
    return bool(tensor.permute(_order(tensor)).is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes())


def with_strides_of(old: Node, new: Node) -> Node:
    """Both are dense."""
    strides = value(old).stride()
    axes = zip(value(old).shape, strides, value(new).stride(), strict=True)
    if all(equal(size, 1) or equal(theirs, ours) for size, theirs, ours in axes):
        return new
    order = _order(value(old))
    moved = call(new.graph, aten.permute.default, new, order)
    packed = call(new.graph, aten.clone.default, moved, memory_format=torch.contiguous_format)
    return call(new.graph, aten.permute.default, packed, inverse(order))
