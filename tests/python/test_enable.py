"""`enable` and `watch` on eager code, and what falls back to PyTorch under `enable` and `convert`."""

import copy
import threading
from functools import partial

import pytest

pytest.importorskip("torch", minversion="2.10")
import kreg.torch
import torch
from torch import Tensor, func, nn
from torch.nn import functional
from torch.testing import assert_close

assert_near = partial(assert_close, rtol=1e-4, atol=1e-4)


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    kreg.torch.disable()


def watched(function, *arguments):
    with kreg.torch.watch() as usage:
        return function(*arguments), usage


def is_enabled():
    return watched(torch.mm, torch.ones(2, 2), torch.ones(2, 2))[1].share == 1


def step(model, x):
    x = x.detach().requires_grad_()
    y = model(x)
    return [y, *torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])]


class Calls(nn.Module):
    def __init__(self, function, *shapes):
        super().__init__()
        self.function = function
        self.weights = nn.ParameterList(torch.randn(shape) for shape in shapes)

    def forward(self, x):
        return self.function(x, *self.weights)


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x)[0]


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True), 2)


MODELS = {
    "functional": (lambda: Calls(functional.linear, (4, 6), (4,)), (2, 3, 6)),
    "scaled addmm": (lambda: Calls(lambda x, w, c: torch.addmm(c, x, w, alpha=2, beta=0.5), (6, 4), (3, 1)), (3, 6)),
    "baddbmm": (lambda: Calls(lambda x, w, c: torch.baddbmm(c, x, w), (2, 6, 4), (2, 3, 4)), (2, 3, 6)),
    "einsum": (lambda: Calls(partial(torch.einsum, "bij,bkj->bik"), (2, 4, 6)), (2, 3, 6)),
    "attention": (lambda: SelfAttention(8, 2), (5, 2, 8)),
    "encoder": (encoder, (2, 5, 16)),
    "parametrised": (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 6, 3, groups=2)), (2, 4, 9)),
    "same padding": (lambda: nn.Conv2d(3, 4, 3, padding="same"), (2, 3, 5, 6)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), (2, 4, 3, 4)),
    "volume": (lambda: nn.Conv3d(2, 3, 2, stride=2, bias=False), (2, 4, 5, 6)),
}


@pytest.mark.parametrize("name", MODELS)
def test_both_passes_run_on_kreg(name, device):
    make, shape = MODELS[name]
    model, x = make().to(device), torch.randn(shape, device=device)
    expected, before = watched(step, model, x)
    with kreg.torch.enable():
        results, usage = watched(step, model, x)
        assert_near(step(model, x), expected)
    assert_near(results, expected)
    assert (before.share, usage.share_outside_attention) == (0, 1)
    assert usage.on_kreg + usage.on_pytorch.total() == before.on_pytorch.total()


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_an_encoders_fast_path_runs_on_kreg(context, device):
    model, x = encoder().eval().to(device), torch.randn(2, 5, 16, device=device)
    padding = torch.arange(5, device=device) >= torch.tensor([[5], [3]], device=device)
    for mask in (None, padding):
        with context():
            expected, before = watched(model, x, None, mask)
            with kreg.torch.enable():
                result, usage = watched(model, x, None, mask)
        assert_near(result, expected)
        assert usage.on_kreg >= before.on_pytorch.total() > 0


def strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(("channels", "taps", "groups"), [(4, 1, 1), (4, 3, 1), (1, 3, 1), (4, 3, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_result_has_pytorchs_strides(axes, channels, taps, groups, dtype, device):
    def arranged(*shape):
        tensor = torch.randn(*shape, dtype=dtype, device=device)
        return [tensor, tensor.movedim(1, -1).contiguous().movedim(-1, 1)]

    def convolve(x, w):
        y = getattr(functional, f"conv{axes}d")(x.requires_grad_(), w.requires_grad_(), groups=groups)
        return y, *torch.autograd.grad(y, (x, w), y.detach().contiguous())

    for x in arranged(2, channels, *[5] * axes):
        for w in arranged(4, channels // groups, *[taps] * axes)[: 1 if axes == 1 else 2]:
            expected = convolve(x, w)
            with kreg.torch.enable():
                results = convolve(x, w)
            assert_near(results, expected)
            assert list(map(strides, results)) == list(map(strides, expected))


def test_transforms_and_autocast_work_as_before(device):
    x, w = torch.randn(2, 4, 4, device=device)

    def results():
        with torch.autocast(device, torch.bfloat16):
            narrow = functional.linear(x.round(), w.round())
        curvature = func.jacfwd(func.jacfwd(lambda v: (v @ w).sin().sum()))(x)
        return narrow, curvature, func.functionalize(torch.mm)(x, w), torch._neg_view(x) @ w

    expected = results()
    with kreg.torch.enable():
        assert_near(results(), expected)


def test_a_large_bias_gradient_runs_on_kreg(device, monkeypatch):
    monkeypatch.setattr("kreg.torch._eager._SUMMING_KEYS", (device.upper(),))
    x = torch.randint(-3, 4, (1100, 72), device=device).bfloat16()
    x[5, 0], x[7, 1] = torch.inf, torch.nan
    bias = torch.zeros_like(x[0], requires_grad=True)

    def sums():
        others = x.sum(1), x.t().sum(0), x[:9].sum(0), x.sum(0, dtype=torch.float32), x.sum(), x.sum(None, True)
        return x.sum(0), *torch.autograd.grad(x + bias, bias, x), *others

    expected = sums()
    with kreg.torch.enable(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        results = sums()
    assert_close(results, expected, rtol=0, atol=0, equal_nan=True)
    assert sum(event.name.startswith("kreg::") for event in profile.events()) == 2


def test_enable_nests_and_is_undone():
    with kreg.torch.enable():
        with pytest.raises(KeyError), kreg.torch.enable():
            raise KeyError
        seen = []
        thread = threading.Thread(target=lambda: seen.append(is_enabled()))
        thread.start()
        thread.join()
        assert seen == [True]
    assert not is_enabled()
    kreg.torch.enable()
    with kreg.torch.enable():
        pass
    assert is_enabled()
    kreg.torch.disable()
    assert not is_enabled()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: torch.mm(torch.ones(2, 3), torch.ones(2, 3)),
        lambda: torch.mm(torch.ones(2, 3, 3), torch.ones(3, 3)),
        lambda: torch.bmm(torch.ones(2, 3, 3), torch.ones(1, 3, 3)),
        lambda: torch.mm(torch.ones(3, 3), torch.ones(3, 3).half()),
        lambda: torch.addmm(torch.ones(3).half(), torch.ones(3, 3), torch.ones(3, 3)),
        lambda: torch.addmm(torch.ones(2), torch.ones(3, 3), torch.ones(3, 3)),
        lambda: functional.conv2d(torch.ones(1, 2, 3, 3), torch.ones(2, 3, 1, 1)),
        lambda: functional.conv2d(torch.ones(1, 2, 3, 3), torch.ones(2, 2, 1, 1), torch.ones(3)),
    ],
)
def test_a_mistake_gets_pytorchs_error(mistake):
    with pytest.raises(RuntimeError) as expected:
        mistake()
    with kreg.torch.enable(), pytest.raises(RuntimeError) as raised:
        mistake()
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: nn.grad.conv2d_input((3, 4, 5, 5), torch.ones(3, 4, 3, 3), torch.ones(2, 3, 3, 3)),
        lambda: nn.grad.conv2d_weight(torch.ones(2, 4, 5, 5), (5, 4, 3, 3), torch.ones(2, 3, 3, 3)),
    ],
)
def test_a_gradient_that_does_not_fit_its_convolution_is_an_error(mistake):
    with kreg.torch.enable(), pytest.raises(RuntimeError):
        mistake()


def on_meta(*shape):
    """Stands in for a GPU, whose operators are not all on the CPU."""
    return torch.empty(shape, dtype=torch.float16, device="meta")


def test_attention_with_shared_heads_of_keys_is_counted():
    query, key = on_meta(1, 8, 4, 16), on_meta(1, 2, 6, 16)
    attend = torch.ops.aten._scaled_dot_product_flash_attention
    attend_back = torch.ops.aten._scaled_dot_product_flash_attention_backward
    (out, sums, *rest), forward = watched(attend, query, key, key)
    state = (*rest[:4], 0.0, False, *rest[4:6])
    _, backward = watched(attend_back, out, query, key, key, out, sums, *state)
    product = 2 * 8 * 4 * 6 * 16
    assert (forward.on_pytorch.total(), backward.on_pytorch.total()) == (2 * product, 5 * product)


def test_a_product_with_an_out_dtype_is_counted():
    _, usage = watched(torch.bmm, on_meta(2, 3, 4), on_meta(2, 4, 5), torch.float32)
    assert usage.on_pytorch.total() == 2 * 2 * 3 * 4 * 5


def test_a_call_that_pytorchs_formula_refuses_is_not_measured():
    query, key = on_meta(1, 4, 8, 16), on_meta(1, 6, 2, 16)
    _, usage = watched(torch.ops.aten._flash_attention_forward, query, key, key, None, None, 4, 6, 0.0, False, False)
    assert "not measured; calls: 1" in str(usage)


class Marked(Tensor):
    pass


@pytest.fixture(params=["enable", "convert"])
def take_over(request):
    return kreg.torch.convert if request.param == "convert" else lambda _: kreg.torch.enable()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x: x.as_subclass(Marked), "a tensor is of the subclass Marked"),
        (Tensor.to_sparse, "a tensor has the layout torch.sparse_coo"),
        (Tensor.cfloat, "a tensor has the type torch.complex64"),
    ],
)
def test_what_kreg_does_not_take_runs_on_pytorch_and_is_counted(change, reason, take_over):
    layer, x = nn.Linear(6, 4, bias=False), change(torch.randn(3, 6))
    plain = copy.deepcopy(layer)
    expected = functional.linear(x, plain.weight.to(x.dtype))
    take_over(layer)
    layer.weight.data = layer.weight.data.to(x.dtype)
    result, usage = watched(layer, x)
    assert type(result) is type(expected)
    assert_near(result, expected)
    assert (usage.on_kreg, usage.on_pytorch) == (0, {reason: 2 * 3 * 6 * 4})
    assert f"on PyTorch: 100.0%; calls: 1; {reason}" in str(usage)


def test_a_trimmed_kernel_falls_back_in_both_passes(no_kernels, take_over):
    convolutions = (nn.Conv2d(3, 4, 2, padding="same"), nn.Conv2d(4, 4, 3, 2, 1), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1))
    model, x = nn.Sequential(*convolutions, nn.Linear(6, 4)), torch.randn(2, 3, 6, 6)
    expected = step(model, x)
    take_over(model)
    results, usage = watched(step, model, x)
    assert_near(results, expected)
    assert (usage.on_kreg, list(usage.on_pytorch)) == (0, [no_kernels])


def mlp():
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))


def test_torchao_quantises_afterwards(take_over):
    quantization = pytest.importorskip("torchao.quantization")
    ours, x = mlp(), torch.randn(3, 32)
    theirs = copy.deepcopy(ours)
    quantization.quantize_(theirs, quantization.Int8WeightOnlyConfig())
    expected = theirs(x)
    take_over(ours)
    quantization.quantize_(ours, quantization.Int8WeightOnlyConfig())
    assert type(ours[0].weight) is type(theirs[0].weight)
    assert_near(ours(x), expected)


def test_tensor_parallelism_afterwards(take_over):
    from torch import distributed
    from torch.distributed.tensor import parallel

    model, x = mlp(), torch.randn(3, 32)
    expected = step(model, x)[:2]
    take_over(model)
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        parallel.parallelize_module(model, distributed.init_device_mesh("cpu", (1,)), plan)
        results, usage = watched(step, model, x)
        assert_near(results[:2], expected)
        assert usage.on_kreg + usage.on_pytorch.total() == 6 * 2 * 3 * 32 * 64
    finally:
        distributed.destroy_process_group()


def test_the_profiler_names_the_kernel(take_over, device):
    layer, x = nn.Linear(6, 4).to(device), torch.randn(3, 6, device=device)
    take_over(layer)
    (problem,) = watched(layer, x)[1].problems
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        layer(x)
    name = f"kreg::{kreg.explain(problem).candidates[0].kernel}"
    assert [event.kwinputs for event in profile.events() if event.name == name] == [{"problem": problem.words}]
