"""The backend of torch.compile. Inductor is slow on a CPU, so most cases run the rewritten graph as it is."""

import copy
import math
from functools import partial

import pytest

pytest.importorskip("torch", minversion="2.10")
import kreg.torch
import torch
from kreg.torch._compiler.operators import CONV, CONV_GRAD, GATED_MATMUL, JOIN, MATMUL
from kreg.torch._compiler.projections import merge_projections
from kreg.torch._compiler.rewrite import rewrite
from torch import nn
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch.func import functional_call, functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close

aten = torch.ops.aten
assert_near = partial(assert_close, rtol=1e-4, atol=1e-4)


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def rewritten(function, *inputs, mode="fake"):
    """The graph that Inductor would get."""
    graph = make_fx(functionalize(function), select_decomp_table(), mode)(*inputs)
    view_to_reshape(graph)
    graph.graph.eliminate_dead_code()
    rewrite(graph.graph)
    graph.graph.lint()
    graph.recompile()
    return graph


def calls(graph):
    return [node for node in graph.graph.nodes if node.target in (MATMUL, CONV, CONV_GRAD)]


def epilogues(graph):
    """What each call's epilogue does, in order."""
    found = []
    for node in calls(graph):
        bias, scale, residual, activation, _, residual_last = node.args[-6:]
        added = [residual and "residual", activation != "none" and activation]
        steps = [scale and "scale", bias and "bias", *(reversed(added) if residual_last else added)]
        found.append(" ".join(filter(None, steps)))
    return found


def check(function, *inputs):
    graph = rewritten(function, *inputs)
    assert_near(graph(*inputs), function(*inputs))
    return epilogues(graph)


def random(*shapes):
    return [torch.randn(shape) for shape in shapes]


def gelu_as_gpt2_writes_it(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("activation", "name"),
    [
        (functional.relu, "relu"),
        (functional.relu6, "relu6"),
        (partial(functional.leaky_relu, negative_slope=0.2), "leaky_relu"),
        (torch.sigmoid, "sigmoid"),
        (functional.silu, "silu"),
        (lambda x: x.sigmoid() * x, "silu"),
        (functional.hardsigmoid, "hardsigmoid"),
        (functional.hardswish, "hswish"),
        (functional.gelu, "gelu"),
        (partial(functional.gelu, approximate="tanh"), "gelu_tanh"),
        (gelu_as_gpt2_writes_it, "gelu_tanh"),
        (lambda x: x.clamp(-1, 6), ""),
        (lambda x: x * (1.702 * x).sigmoid(), ""),
        (lambda x: x.relu() + x, ""),
        (lambda x: x.bfloat16().relu().to(x.dtype), ""),
    ],
)
def test_an_activation_is_known_by_its_formula(activation, name, dtype):
    x, w, b = (torch.randint(-2, 3, shape).to(dtype) for shape in ((2, 5, 8), (6, 8), (6,)))
    graph = rewritten(lambda *tensors: activation(functional.linear(*tensors)), x, w, b)
    assert epilogues(graph) == [f"bias {name}".strip()]
    tolerance = 8 * torch.finfo(dtype).eps
    assert_close(graph(x, w, b), activation(functional.linear(x, w, b)), rtol=tolerance, atol=tolerance)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(8, 6, 3, 2, 1, bias=False), nn.BatchNorm2d(6), nn.ReLU(inplace=True))
        self.second = nn.Sequential(nn.Conv2d(6, 6, 3, padding=1, groups=6), nn.BatchNorm2d(6))
        self.head = nn.Linear(6, 3)
        for norm in (self.first[1], self.second[1]):
            for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(tensor, 0.5, 2)

    def forward(self, x):
        x = self.first(x)
        return self.head((self.second(x) + x).relu()[:, :, 0, 0])


BLOCK_EPILOGUES = ["scale bias relu", "scale bias residual relu", "bias"]


@pytest.mark.parametrize("mode", ["fake", "symbolic"])
def test_batch_norm_a_residual_and_an_activation_join_their_convolution(mode):
    model, x = Block().eval(), torch.randn(2, 8, 6, 10)
    graph = rewritten(lambda state, x: functional_call(model, state, x), model.state_dict(), x, mode=mode)
    assert epilogues(graph) == BLOCK_EPILOGUES
    assert len(graph.graph.find_nodes(op="call_function", target=JOIN)) == 4  # one for each tensor of a batch norm
    assert_near(graph(model.state_dict(), x), model(x))


def test_a_large_layer_has_batch_norm_folded_into_its_filter():
    model, x = Block().eval(), torch.randn(3, 8, 512, 512)
    graph = rewritten(lambda state, x: functional_call(model, state, x), model.state_dict(), x)
    assert epilogues(graph) == ["bias relu", "bias residual relu", "bias"]
    assert_near(graph(model.state_dict(), x), model(x))


class Excited(nn.Module):
    """Squeeze and excitation, and then a convolution."""

    def __init__(self, **geometry):
        super().__init__()
        self.first, self.gate = Block().first, nn.Conv2d(6, 6, 1)
        self.last = nn.Sequential(nn.Conv2d(6, 6, 1, **geometry), Block().second[1])

    def forward(self, x):
        x = self.first(x)
        y = self.last(self.gate(x.mean((2, 3), keepdim=True)).sigmoid() * x)
        return (y + x if y.shape == x.shape else y).relu()


@pytest.mark.parametrize(
    ("geometry", "size", "last"),
    [({}, 12, MATMUL), ({}, 4, CONV), ({"stride": 2}, 24, CONV), ({"padding": 1}, 12, CONV), ({"groups": 2}, 12, CONV)],
)
def test_a_gate_is_folded_into_a_pointwise_layers_filters(geometry, size, last):
    model, x = Excited(**geometry).eval(), torch.randn(3, 8, size, size + 2)
    graph = rewritten(lambda state, x: functional_call(model, state, x), model.state_dict(), x)
    assert calls(graph)[-1].target is last
    assert_near(graph(model.state_dict(), x), model(x))


@pytest.mark.gpu
def test_folded_filters_follow_their_weights_at_any_batch():
    model = Excited().eval().cuda()
    compiled = torch.compile(model, backend="kreg", fullgraph=True)
    for batch in (4, 3, 5):
        x = torch.randn(batch, 8, 512, 512, device="cuda")
        for layers in (model.first, model.last):
            layers[1].running_var.data.mul_(2)
        with torch.no_grad():
            with kreg.torch.watch() as usage:
                result = compiled(x)
            assert_near(result, model(x))
        assert not any("col_scale=True" in problem.words for problem in usage.problems)


def test_an_epilogue_reaches_through_views():
    def layer_scale(x, w, b, gamma):
        return functional.linear(x.permute(0, 2, 3, 1), w, b).permute(0, 3, 1, 2) * gamma.view(1, -1, 1, 1) + x

    x, *weights = random((2, 4, 4, 4), (4, 4), (4,), (4,))
    assert check(layer_scale, x.contiguous(memory_format=torch.channels_last), *weights) == ["scale bias residual"]


@pytest.mark.parametrize(
    ("after", "epilogue"),
    [
        (lambda y, v, r: y.relu() + r, "relu residual"),
        (lambda y, v, r: (y - v) * v, "scale bias"),
        (lambda y, v, r: y / v, ""),  # by a zero, that is Inf where a reciprocal would give NaN
        (lambda y, v, r: v - y, ""),
        (lambda y, v, r: v / y, ""),
        (lambda y, v, r: y - r, ""),
        (lambda y, v, r: y + y, ""),
        (lambda y, v, r: y + v[:, None], ""),
        (lambda y, v, r: y.t() + v, ""),
        (lambda y, v, r: y.t() + r, "residual"),
        (lambda y, v, r: y.view(2, 8) + v.repeat(2), ""),
        (lambda y, v, r: y + r.expand(2, 4, 4), ""),
        (lambda y, v, r: y + v.double(), ""),
        (lambda y, v, r: torch.add(y, r, alpha=2), ""),
        (lambda y, v, r: y.relu() * v, "relu"),
        (lambda y, v, r: (y + r) * v, ""),
        (lambda y, v, r: (y.relu() + r).relu(), "relu"),
        (lambda y, v, r: (y + r).relu() + r, ""),
        (lambda y, v, r: ((z := y + r) * v, z), "residual"),
        (lambda y, v, r: (y.relu(), y), ""),
        (lambda y, v, r: y + r.sin(), ""),
    ],
)
def test_only_what_an_epilogue_computes_is_fused(after, epilogue):
    assert check(lambda a, b, v, r: after(a @ b, v, r), *random((4, 5), (5, 4), (4,), (4, 4))) == [epilogue]


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ((torch.float16, torch.float16), torch.float16),
        ((torch.bfloat16, torch.bfloat16), torch.bfloat16),
        ((torch.float16, torch.bfloat16), torch.float32),
        ((torch.float16, torch.float32), torch.float32),
    ],
)
def test_factors_that_were_widened_are_taken_narrow(types, expected, device):
    def scores(q, k):
        return (q.float() * 0.3).transpose(1, 2) @ (k.float().permute(0, 2, 3, 1) * 0.7)

    q, k = (torch.randn(2, 24, 3, 64, device=device).to(dtype) for dtype in types)
    graph = rewritten(scores, q, k)
    assert [node.args[0].meta["val"].dtype for node in calls(graph)] == [expected]
    assert_close(graph(q, k), scores(q, k))


@pytest.mark.parametrize("addend", [(), (5,), (1, 5), (4, 1), (4, 5)])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, 1), (2, -3), (1, 0)])
def test_addmm_takes_any_addend(addend, alpha, beta):
    def function(c, a, b):
        return torch.addmm(c, a, b, alpha=alpha, beta=beta).relu()

    assert len(check(function, *random(addend, (4, 3), (3, 5)))) == 1


def swiglu(gate, up):
    return functional.silu(gate) * up


def zeroing_rows(y, value):
    return y.masked_fill(torch.arange(len(y))[:, None] > 6, value)


@pytest.mark.parametrize("mode", ["fake", "symbolic"])
@pytest.mark.parametrize(
    ("unit", "fused"),
    [
        (lambda x, w, b: swiglu(*functional.linear(x, w, b).chunk(2, -1)), "halves silu"),
        (lambda x, w, b: (y := x @ w.t())[..., 1::2] * functional.gelu(y[..., ::2]), "pairs gelu"),
        (lambda x, w, b: gelu_as_gpt2_writes_it((y := x @ w.t())[..., :6]) * y[..., 6:], "halves gelu_tanh"),
        (lambda x, w, b: swiglu(*functional.linear(x, w, b).chunk(2, -1)[::-1]), "halves silu"),
        (lambda x, w, b: swiglu(functional.linear(x, w, b), functional.linear(x, -w, b + 1)), "halves silu"),
        (lambda x, w, b: swiglu(*zeroing_rows(x.flatten(0, 1) @ w.t(), 0).chunk(2, -1)), "halves silu"),
        (lambda x, w, b: swiglu(*zeroing_rows(x.flatten(0, 1) @ w.t(), 1).chunk(2, -1)), None),
        (lambda x, w, b: swiglu(functional.linear(x, w, b), functional.linear(x, w)), None),
        (lambda x, w, b: swiglu(functional.linear(x, w), functional.linear(-x, w)), None),
        (lambda x, w, b: swiglu(*(x @ w.t()).chunk(2, 0)), None),
        (lambda x, w, b: (swiglu(*(y := x @ w.t()).chunk(2, -1)), y), None),
        (lambda x, w, b: (y := x @ w.t())[..., :6].relu() * y[..., 6:], None),
    ],
)
def test_a_gate_joins_its_product(unit, fused, mode):
    x, w, b = random((2, 5, 8), (12, 8), (12,))
    graph = rewritten(lambda x, w, b: torch._check(w.shape[0] == 12) or unit(x, w, b), x, w, b, mode=mode)
    gates = [" ".join(node.args[-2:]) for node in graph.graph.find_nodes(op="call_function", target=GATED_MATMUL)]
    assert gates == ([fused] if fused else [])
    with kreg.torch.watch() as usage:
        result = graph(x, w, b)
    assert_near(result, unit(x, w, b))
    assert any("gate=" in problem.words for problem in usage.problems) == bool(fused)


def test_a_gate_with_no_kernel_runs_on_pytorch(no_kernels):
    check(lambda x, w: swiglu(*(x @ w).chunk(2, -1)), *random((3, 8), (8, 12)))


class Attention(nn.Module):
    def __init__(self, biases):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(32, 32, bias) for bias in biases)

    def forward(self, x):
        heads = [layer(x).unflatten(-1, (2, 16)).transpose(1, 2) for layer in self.projections]
        return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


def attention_layers():
    return nn.Sequential(Attention([True, False, True]), Attention([False] * 3), Attention([True] * 3))


@pytest.mark.parametrize(("returns_a_key", "products"), [(False, 3), (True, 4)])
def test_layers_that_share_an_input_are_merged(returns_a_key, products):
    model, x = attention_layers(), torch.randn(2, 5, 32)

    def function(state, x):
        key = functional.linear(x, state["0.projections.1.weight"])
        return functional_call(model, state, x), key if returns_a_key else x

    graph = rewritten(function, model.state_dict(), x)
    merge_projections(graph.graph, "cpu")
    graph.graph.lint()
    graph.recompile()
    assert len(calls(graph)) == products
    assert_near(graph(model.state_dict(), x), function(model.state_dict(), x))


@pytest.mark.gpu
def test_merged_layers_follow_their_weights_at_any_length():
    model = attention_layers().cuda()
    compiled = torch.compile(model, backend="kreg", fullgraph=True)
    for length in (5, 7, 9):
        x = torch.randn(2, length, 32, device="cuda")
        model[0].projections[2].weight.data.mul_(-2)
        with torch.no_grad():
            with kreg.torch.watch() as usage:
                result = compiled(x)
            assert_near(result, model(x))
        assert usage.problems.total() == 3


GEOMETRIES = {
    "line": ((2, 4, 9), (6, 2, 3), ([2], [1], [1], False, [0], 2)),
    "stem": ((2, 3, 8, 8), (8, 3, 3, 3), ([2, 2], [1, 1], [1, 1], False, [0, 0], 1)),
    "volume": ((1, 5, 4, 4, 4), (3, 5, 2, 2, 2), ([1, 1, 1], [0, 0, 0], [1, 2, 1], False, [0, 0, 0], 1)),
    "transposed": ((2, 6, 3, 4), (6, 2, 3, 3), ([2, 2], [1, 1], [1, 1], True, [1, 0], 2)),
    "padded by a stride": ((2, 6, 3, 4), (6, 2, 3, 3), ([1, 1], [0, 0], [2, 2], True, [1, 1], 1)),
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_every_pass_of_a_convolution(name):
    x_shape, w_shape, geometry = GEOMETRIES[name]

    def passes(x, w):
        y = torch.convolution(x, w, None, *geometry).relu()
        return y, *aten.convolution_backward(y, x, w, [y.shape[1]], *geometry, [True] * 3)

    inputs = random(x_shape, w_shape)
    graph = rewritten(passes, *inputs)
    with kreg.torch.watch() as usage:
        assert_near(graph(*inputs), (expected := passes(*inputs)))
    assert len(calls(graph)) == len(expected) - 1
    assert usage.share == (0 if name == "padded by a stride" else 0.5)


@pytest.mark.parametrize("rows", [slice(None), slice(1, None)])
def test_an_operation_that_reads_strides_finds_those_of_eager_code(rows):
    def function(x, w, r):
        return (r + functional.conv2d(x, w))[rows].as_strided((4, 5), (7, 2)) * 2

    x, w, r = random((2, 8, 5, 5), (8, 8, 3, 3), (2, 8, 3, 3))
    for residual in (r, r.contiguous(memory_format=torch.channels_last)):
        check(function, x, w, residual)


@pytest.mark.parametrize("dynamic", [False, True])
def test_windows_over_a_part_of_a_result_are_those_of_eager_code(dynamic, device):
    def function(x, w):
        y = functional.conv2d(x, w).relu()
        parts = y[1, 2, 3], y[1, :, 1, 1], y.chunk(2, 1)[1]
        return [part.as_strided((3, 2), (part.stride(-1),) * 2).clone() for part in parts]

    x, w = (tensor.to(device) for tensor in random((2, 8, 6, 6), (8, 8, 3, 3)))
    assert_near(torch.compile(function, backend="kreg", fullgraph=True, dynamic=dynamic)(x, w), function(x, w))


def test_what_no_kernel_serves_runs_on_pytorch(no_kernels):
    model, x = Block().eval(), torch.randn(2, 8, 6, 10)
    graph = rewritten(lambda state, x: functional_call(model, state, x), model.state_dict(), x)
    with kreg.torch.watch() as usage:
        result = graph(model.state_dict(), x)
    assert_near(result, model(x))
    assert (usage.on_kreg, usage.calls_on_pytorch) == (0, {no_kernels: 3})
    assert check(torch.mm, *torch.ones(2, 20, 20, dtype=torch.int32)) == []


def test_a_compiled_model_follows_every_change_of_its_weights(device):
    model, x = Block().eval().to(device), torch.randn(2, 8, 6, 10, device=device)
    compiled = torch.compile(model, backend="kreg", fullgraph=True)
    conv, norm, _ = model.first
    changes = [
        lambda: None,
        lambda: conv.weight.mul_(2),
        lambda: conv.weight.data.mul_(-1),
        lambda: norm.running_var.data.add_(1),
        lambda: setattr(norm.bias, "data", -norm.bias.data),
        lambda: setattr(conv, "weight", nn.Parameter(conv.weight + 1)),
        lambda: model.load_state_dict(Block().state_dict()),
    ]
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        for change in changes:
            change()
            assert_near(compiled(x), model(x))
        with kreg.torch.watch() as usage, torch.compiler.set_stance("fail_on_recompile"):
            compiled(x)
    assert usage.share == 1
    assert sum("activation=relu" in problem.words for problem in usage.problems) == 2


def test_frozen_weights_are_prepared_once(device):
    model, x = Block().eval().to(device), torch.randn(2, 8, 6, 10, device=device)
    compiled = torch.compile(model, backend="kreg", options={"freezing": True})
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        assert_near(compiled(x), model(x))
        with kreg.torch.watch() as usage:
            compiled(x)
    assert usage.share == 1
    assert not any("col_scale=True" in problem.words for problem in usage.problems)


def test_a_subclass_that_multiplies_integers_runs_on_pytorch_and_is_counted():
    quantization = pytest.importorskip("torchao.quantization")
    model, x = nn.Sequential(nn.Linear(32, 16), nn.Linear(16, 32)), torch.randn(3, 32)
    quantization.quantize_(model, quantization.Int8DynamicActivationInt8WeightConfig(), lambda _, name: name == "0")
    compiled = torch.compile(model, backend="kreg")
    with torch.no_grad():
        assert_near(compiled(x), model(x))
        with kreg.torch.watch() as usage:
            compiled(x)
    assert (usage.share, list(usage.on_pytorch)) == (0.5, ["a tensor has the type torch.int8"])


def test_training_with_dynamic_shapes(device):
    theirs = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 6, 1), nn.Flatten(2), nn.Linear(16, 4)).to(
        device
    )
    ours = copy.deepcopy(theirs)
    compiled = torch.compile(ours, backend="kreg", fullgraph=True, dynamic=True)
    optimizer = torch.optim.SGD([*ours.parameters(), *theirs.parameters()], lr=0.01)
    for batch in (3, 5):
        x = torch.randn(batch, 8, 6, 6, device=device)
        optimizer.zero_grad()
        with kreg.torch.watch() as usage:
            compiled(x).square().sum().backward()
        theirs(x).square().sum().backward()
        assert_near([weight.grad for weight in ours.parameters()], [weight.grad for weight in theirs.parameters()])
        assert (usage.share, usage.problems.total()) == (1, 8)
        optimizer.step()


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_a_cuda_graph_follows_its_weights(mode):
    model, x = Block().eval().cuda(), torch.randn(2, 8, 6, 10, device="cuda")
    compiled = torch.compile(model, backend="kreg", mode=mode)
    with torch.no_grad():
        for _ in range(3):
            result = compiled(x)
        if mode is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                result = compiled(x)
        for tensor in (model.first[0].weight, model.first[1].running_var):
            tensor.data.mul_(2)
        if mode is None:
            graph.replay()
        assert_near(compiled(x) if mode else result, model(x))
