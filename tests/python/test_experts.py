"""Grouped, gated and scaled products, through kreg.matmul and through kreg.torch."""

import itertools
from functools import partial

import pytest

pytest.importorskip("torch", minversion="2.10")
import kreg
import kreg.torch
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

FP8 = torch.float8_e4m3fn
BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    torch._dynamo.reset()


def assert_near(results, expected, dtype=BF16):
    """Within a few roundings of the largest number."""
    for result, wanted in zip(results, expected, strict=True):
        bound = (2 if dtype.itemsize == 2 else 64) * torch.finfo(dtype).eps * float(wanted.detach().abs().max())
        assert_close(result.double(), wanted.double(), rtol=0, atol=bound)


def routing(seed, device):
    """The ends of experts among which one is empty, and one has a single row."""
    generator = torch.Generator().manual_seed(seed)
    counts = torch.cat([torch.tensor([0, 1]), torch.randint(0, 150, (seed % 5 + 1,), generator=generator)])
    return counts[torch.randperm(len(counts), generator=generator)].cumsum(0).to(device, torch.int32)


def ranges(ends):
    return [slice(*pair) for pair in itertools.pairwise([0, *ends.tolist()])]


def by_loop(x, w, ends):
    return torch.cat([x[rows].double() @ matrix.double() for rows, matrix in zip(ranges(ends), w, strict=True)])


def weights(experts, k, n, transposed, **options):
    return torch.randn(experts, n, k, **options).mT if transposed else torch.randn(experts, k, n, **options)


def with_gradients(function, *inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*leaves)
    grad = torch.arange(result.numel(), device=result.device).view(result.shape).sin().to(BF16).to(result.dtype)
    return [result, *torch.autograd.grad(result, leaves, grad)]


def words(usage):
    return " ".join(problem.words for problem in usage.problems)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_experts_and_their_gradients_agree_with_pytorch(seed, transposed, device):
    ends = routing(seed, device)
    x = torch.randn(int(ends[-1]), 72, dtype=BF16, device=device)
    w = weights(len(ends), 72, 136, transposed, dtype=BF16, device=device)
    theirs = partial(torch._grouped_mm, offs=ends)
    expected = with_gradients(theirs, x, w)
    with kreg.torch.watch() as usage:
        results = with_gradients(partial(kreg.torch.grouped_mm, offsets=ends), x, w)
        with kreg.torch.enable():
            routed = with_gradients(theirs, x, w)
    assert_near(results + routed, expected * 2)
    assert (usage.share, usage.on_kreg) == (1, 12 * x.numel() * 136)
    assert results[2].stride() == w.stride()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_each_expert_has_its_bias(dtype, device):
    ends = routing(3, device)
    x, w, bias = (
        torch.randn(shape, dtype=dtype, device=device)
        for shape in ((int(ends[-1]), 24), (len(ends), 24, 40), (len(ends), 40))
    )
    counts = ends.diff(prepend=ends.new_zeros(1))
    expected = with_gradients(lambda x, w, b: by_loop(x, w, ends) + b.double().repeat_interleave(counts, 0), x, w, bias)
    assert_near(with_gradients(lambda x, w, b: kreg.torch.grouped_mm(x, w, ends, b), x, w, bias), expected, dtype)


@pytest.mark.parametrize("shapes", [((16, 40), (40, 24)), ((3, 16, 24), (24, 40)), ((3, 16, 24), (3, 24, 40))])
def test_pytorchs_other_grouped_forms(shapes, device):
    x, w = (torch.randn(shape, dtype=BF16, device=device) for shape in shapes)
    ends = torch.tensor([8, 8, 40], dtype=torch.int32, device=device) if w.ndim == 2 else None
    with kreg.torch.watch() as usage:
        results = with_gradients(partial(kreg.torch.grouped_mm, offs=ends), x, w)
    assert_near(results, with_gradients(partial(torch._grouped_mm, offs=ends), x, w))
    assert usage.share == 1


def test_offsets_that_cut_the_columns_count_each_product_once():
    x, w = torch.ones(3, 16, 24, dtype=BF16), torch.ones(24, 40, dtype=BF16)
    ends = torch.tensor([8, 8, 40], dtype=torch.int32)
    with FlopCounterMode(display=False) as counter:
        kreg.torch.grouped_mm(x, w, ends)
    with kreg.torch.watch() as usage:
        torch._grouped_mm(x, w, ends)
    assert counter.get_total_flops() == usage.on_pytorch.total() == 2 * 16 * 24 * 40


def test_the_operators_pass_pytorchs_checks(device):
    ends = routing(4, device)
    shapes = (int(ends[-1]), 16), (len(ends), 16, 24), (len(ends), 24)
    x, w, bias = (torch.randn(shape, dtype=BF16, device=device, requires_grad=True) for shape in shapes)
    torch.library.opcheck(torch.ops.kreg.grouped_mm, (x, w, ends, bias))
    scaled = (*scaled_operands("block", device), None, None, BF16)
    torch.library.opcheck(torch.ops.kreg.scaled_mm, scaled, test_utils="test_faketensor")


def test_experts_run_on_pytorch_where_no_kernel_serves(no_kernels):
    ends = routing(1, "cpu")
    x, w, bias = torch.randn(int(ends[-1]), 8), torch.randn(len(ends), 8, 16), torch.randn(len(ends), 16)
    with kreg.torch.watch() as usage:
        result = kreg.torch.grouped_mm(x, w, ends, bias)
    expected = by_loop(x, w, ends) + bias.repeat_interleave(ends.diff(prepend=ends.new_zeros(1)), 0)
    assert_near([result], [expected], torch.float32)
    assert usage.on_pytorch == {no_kernels: 2 * x.numel() * 16}


@pytest.mark.gpu
def test_one_graph_serves_every_routing():
    ends = torch.zeros(4, dtype=torch.int32, device="cuda")
    x, w = (torch.randn(shape, dtype=BF16, device="cuda") for shape in ((300, 64), (4, 64, 128)))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kreg.torch.grouped_mm(x, w, ends)
    for values in ([0, 0, 0, 300], [1, 130, 130, 300], [299, 300, 300, 300]):
        ends.copy_(torch.tensor(values))
        graph.replay()
        assert_near([result], [by_loop(x, w, ends)])


@pytest.mark.parametrize("gate", ["halves", "pairs"])
def test_matmul_gathers_rows_and_gates(gate, device):
    def gated(both):
        gates, ups = both.chunk(2, -1) if gate == "halves" else (both[..., ::2], both[..., 1::2])
        return functional.silu(gates) * ups

    ends = routing(2, device)
    x, w = torch.randn(50, 64, dtype=BF16, device=device), weights(len(ends), 64, 48, True, dtype=BF16, device=device)
    index = torch.randint(50, (int(ends[-1]),), dtype=torch.int32, device=device)
    grouped = kreg.matmul(x, w, ends=ends, row_index=index, gate=gate, activation="silu")
    dense = kreg.matmul(x.view(2, 25, 64), w[0], gate=gate, activation="silu")
    assert_near(
        [grouped, dense], [gated(by_loop(x[index], w, ends)), gated(x.double() @ w[0].double()).view(2, 25, 24)]
    )


def spread(scale, shape):
    """A scale for each number."""
    scale = scale.reshape(1, 1) if scale.numel() == 1 else scale
    for axis, size in enumerate(shape):
        if scale.shape[axis] not in (1, size):
            scale = scale.repeat_interleave(128, axis).narrow(axis, 0, size)
    return scale.double()


def dequantised(factor, scale):
    return factor.double() * spread(scale, factor.shape)


def test_matmul_scales_blocks_of_experts(device):
    ends = routing(2, device)
    x, w = torch.randn(int(ends[-1]), 256, device=device), weights(len(ends), 256, 384, True, device=device)
    x, w = x.to(FP8), w.to(FP8)
    of_x, of_w = torch.rand(2, len(x), device=device), torch.rand(len(w), 3, 2, device=device)
    result = kreg.matmul(x, w, ends=ends, a_group_scales=of_x, b_group_scales=of_w)
    wide = [dequantised(matrix, scale.mT) for matrix, scale in zip(w, of_w, strict=True)]
    assert_near([result], [by_loop(dequantised(x, of_x.mT), wide, ends)])


M, N, K = 144, 384, 512
SCALES = {
    "tensor": ((), (1,)),
    "row": ((M, 1), (1, N)),
    "tensor and row": ((1, 1), (1, N)),
    "block": ((M, 4), (4, 3)),
    "rows of blocks": ((M, 4), (4, N)),
    "blocks of rows": ((2, 4), (4, N)),
}


def scaled_operands(kind, device):
    scale_a, scale_b = (torch.rand(shape[::-1], device=device).add(0.5).t() for shape in SCALES[kind])
    a, b = torch.randn(M, K, device=device).to(FP8), torch.randn(N, K, device=device).to(FP8).t()
    return a, b, scale_a, scale_b.contiguous() if scale_b.shape[-1] == N else scale_b


@pytest.mark.parametrize("kind", SCALES)
def test_scaled_mm_takes_every_kind_of_scale(kind, device):
    a, b, scale_a, scale_b = operands = scaled_operands(kind, device)
    bias = torch.randn(N, dtype=BF16, device=device)
    with kreg.torch.watch() as usage:
        results = [kreg.torch.scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=BF16)]
        with kreg.torch.enable():
            results.append(torch._scaled_mm(*operands, bias, out_dtype=BF16))
    assert_near(results, [dequantised(a, scale_a) @ dequantised(b, scale_b) + bias] * 2)
    assert (results[0].dtype, usage.share, usage.on_kreg) == (BF16, 1, 4 * M * N * K)


@pytest.mark.parametrize(
    ("kind", "device"),
    [("tensor", "cpu"), *(pytest.param(kind, "cuda", marks=pytest.mark.gpu) for kind in ("tensor", "row", "block"))],
)
def test_scaled_mm_agrees_with_pytorch_and_is_compiled(kind, device):
    if kind != "tensor" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("PyTorch has these scales on Hopper")
    operands, function = scaled_operands(kind, device), lambda *tensors: torch._scaled_mm(*tensors, out_dtype=BF16)
    compiled = torch.compile(function, backend="kreg", fullgraph=True)
    assert_near([compiled(*operands)], [function(*operands)])
    with kreg.torch.watch() as usage:
        compiled(*operands)
    assert usage.share == 1


ENDS = torch.tensor([1, 4], dtype=torch.int32)
X, W = torch.ones(4, 16), torch.ones(2, 16, 16)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: kreg.torch.grouped_mm(X, W), "offsets: must be given"),
        (lambda: kreg.torch.grouped_mm(X, W, ENDS.long()), "offsets: must be torch.int32"),
        (lambda: kreg.torch.grouped_mm(X, W, ENDS[:1]), r"offsets: must have shape \(2,\)"),
        (lambda: kreg.torch.grouped_mm(W, X.t(), ENDS[None]), r"offsets: must have shape \(2,\)"),
        (lambda: kreg.torch.grouped_mm(X, W[:, :8], ENDS), r"x and w do not multiply: \(4, 16\) and \(2, 8, 16\)"),
        (lambda: kreg.torch.grouped_mm(X, W, ENDS, X[0]), r"bias: must have shape \(2, 16\)"),
        (lambda: kreg.torch.grouped_mm(X, W.half(), ENDS), "one floating-point dtype"),
        (lambda: kreg.torch.scaled_mm(X, W[0], X[0, 0], X[0, 0]), "must be of float8"),
        (lambda: kreg.torch.scaled_mm(X.to(FP8), W[0].to(FP8).t(), X, X), r"\(4, 1\) and \(1, 16\)"),
        (lambda: kreg.matmul(X, W[0], row_index=ENDS), "no ends were given"),
        (lambda: kreg.matmul(X, W, ends=ENDS.long()), "ends: must be s32"),
        (lambda: kreg.matmul(X.t().contiguous().t(), W, ends=ENDS), "a: must have adjacent elements along its rows"),
        (lambda: kreg.matmul(X, W[0], a_group_scales=X), "b_group_scales: must be given"),
        (lambda: kreg.conv(W, W[:, :, :1].contiguous(), ends=ENDS), "ends: is not an argument"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_mixtral_runs_its_experts_on_kreg(device, monkeypatch):
    transformers = pytest.importorskip("transformers", minversion="5.0")
    # For older versions of PyTorch it checks addresses, which breaks the graph.
    monkeypatch.setattr("transformers.integrations.moe.is_torch_less_or_equal", lambda *_, **__: False, raising=False)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=50, num_hidden_layers=1, initializer_range=0.2, **sizes)
    model = transformers.AutoModel.from_config(config, experts_implementation="grouped_mm").to(device, BF16)
    block = model.layers[0].mlp
    x = torch.randn(2, 9, 64, dtype=BF16, device=device)
    compiled = torch.compile(block, backend="kreg", fullgraph=True)
    with torch.no_grad():
        expected = block(x)
        assert_near([compiled(x)], [expected])
        with kreg.torch.watch() as usage:
            compiled(x)
            with kreg.torch.enable():
                assert_near([block(x)], [expected])
    assert (usage.share, words(usage).count("ragged=m"), words(usage).count("gate=halves")) == (1, 3, 1)
