"""QuantizedLinear, and the quantising of models."""

import copy
import io

import pytest

pytest.importorskip("torch")
import kreg.torch
import torch
from kreg.torch import QuantizedLinear
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.testing import assert_close

FORMS = [
    ("u4", 128, None),
    ("u4", 32, "f32"),
    ("s8", None, None),
    ("e4m3", 128, None),
    ("nf4", 64, "f32"),
    ("e2m1", 32, "e8m0"),
    ("e2m1", 16, "e4m3"),
]


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)


@pytest.fixture
def dtype(device):
    return torch.float32 if device == "cpu" else torch.bfloat16


def assert_near(result, exact):
    """Within a few roundings to the result's type, or for f32, those of a long sum."""
    assert result.shape == exact.shape
    tolerance = max(2 * torch.finfo(result.dtype).eps, 1e-5)
    assert (result.double() - exact).abs().max() <= tolerance * exact.abs().max()


def exact(layer, x):
    bias = None if layer.bias is None else layer.bias.double()
    return functional.linear(x.double(), layer.dequantize(torch.float64), bias)


def nvfp4_layer(k=192, n=40):
    """It has a factor for each column, which is its only array of floats."""
    return QuantizedLinear.from_linear(nn.Linear(k, n), "e2m1", group=16, scale_type="e4m3")


def shuffled_layer(k=192, n=40):
    """As GPTQ's with act-order, in f16 scales."""
    tensors = {
        "qweight": torch.randint(-(2**31), 2**31, (k // 8, n), dtype=torch.int32),
        "qzeros": torch.randint(-(2**31), 2**31, (k // 64, n // 8), dtype=torch.int32),
        "scales": torch.rand(k // 64, n).half() / 50,
        "g_idx": torch.randperm(k) // 64,
    }
    return QuantizedLinear.from_weights(kreg.import_weights("gptq", tensors), torch.randn(n))


LAYERS = pytest.mark.parametrize("make", [nvfp4_layer, shuffled_layer])


@pytest.mark.parametrize(("code", "group", "scale_type"), FORMS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@torch.no_grad()
def test_a_layer_multiplies_by_its_dequantised_weights(code, group, scale_type, dtype, device):
    plain = nn.Linear(328, 50, device=device, dtype=dtype)
    layer = QuantizedLinear.from_linear(plain, code, group=group, scale_type=scale_type)
    assert (layer.in_features, layer.out_features, layer.dequantize().dtype) == (328, 50, dtype)
    assert (layer.dequantize() - plain.weight).norm() < 0.16 * plain.weight.norm()
    wide = torch.randn(3, 70, 330, device=device, dtype=dtype)
    for x in (
        wide[0, 0, :328],
        wide[..., :328].contiguous(),
        wide[:, :2, 1:329],
        wide[0, :, :328].t().contiguous().t(),
    ):
        assert_near(layer(x), exact(layer, x))
    assert layer(wide[:0, :, :328]).shape == (0, 70, 50)


@LAYERS
def test_gradients_reach_the_input_and_the_bias(make, device, dtype):
    layer = make().to(device, dtype)
    x = torch.randn(2, 5, 192, device=device, dtype=dtype, requires_grad=True)
    grad = torch.randn(2, 5, 40, device=device, dtype=dtype, requires_grad=True)

    def gradients(result):
        of_x, of_bias = torch.autograd.grad(result, (x, layer.bias), grad.to(result.dtype), create_graph=True)
        return result, of_x, of_bias, torch.autograd.grad(of_x, grad, x.detach())[0]

    for ours, theirs in zip(gradients(layer(x)), gradients(exact(layer, x)), strict=True):
        assert_near(ours, theirs.double())


def test_a_backward_pass_under_autocast_keeps_the_layers_type(device):
    """Compiled code would take a narrower gradient for one of the declared type, and run past its end."""
    dtype = torch.float32 if device == "cpu" else torch.float16
    layer = nvfp4_layer().to(device, dtype)
    x = torch.randn(3, 192, device=device, dtype=dtype, requires_grad=True)
    result = layer(x)
    (expected,) = torch.autograd.grad(result, x, result, retain_graph=True)
    with torch.autocast(device, torch.bfloat16):
        assert torch.autograd.grad(result, x, result)[0].equal(expected)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_a_layer_that_was_never_loaded_is_an_error(with_gradients):
    layer = QuantizedLinear(192, 40, device="meta")
    assert layer(torch.empty(3, 192, device="meta")).shape == (3, 40)
    with torch.set_grad_enabled(with_gradients), pytest.raises((TypeError, ValueError), match="on meta"):
        layer(torch.randn(3, 192))


def test_a_weight_that_a_hook_computes_is_refused():
    layer, saved = (prune.identity(nn.Linear(64, 8), "weight") for _ in range(2))
    layer.load_state_dict(saved.state_dict())  # `weight` follows only at the next call
    with pytest.raises(ValueError, match="a hook computes its weight"):
        QuantizedLinear.from_linear(layer)
    ours, theirs = (QuantizedLinear.from_linear(prune.remove(each, "weight")) for each in (layer, saved))
    assert ours.dequantize().equal(theirs.dequantize())


def test_what_it_cannot_do_is_an_error():
    layer, x = nvfp4_layer(), torch.randn(3, 192)
    with pytest.raises(NotImplementedError, match="no forward mode"):
        torch.func.jvp(layer, (x,), (x,))
    with pytest.raises(NotImplementedError, match=r"use torch\.autograd"):
        torch.func.jacrev(layer)(x)
    with pytest.raises(TypeError, match="not f64"):
        layer(x.double())
    with pytest.raises(ValueError, match="x: must end in an axis of 192"):
        layer(x[:, :96])
    with pytest.raises(TypeError, match=r"weights: expected kreg\.QuantizedWeights, not Tensor"):
        QuantizedLinear.from_weights(x)
    with pytest.raises(TypeError, match="not Conv1d"):
        QuantizedLinear.from_linear(nn.Conv1d(4, 4, 1))
    with pytest.raises(ValueError, match="stack of 2 experts"):
        QuantizedLinear.from_weights(kreg.quantize(torch.ones(2, 4, 8)))


@torch.no_grad()
def test_it_follows_autocast_and_is_watched(device):
    layer, x = shuffled_layer().to(device), torch.randn(3, 192, device=device)
    with torch.autocast(device, torch.bfloat16), kreg.torch.watch() as usage:
        result = layer(x)
    assert result.dtype == torch.bfloat16
    assert_near(result, exact(layer, x))
    assert (usage.share, usage.on_kreg) == (1, 2 * 3 * 192 * 40)


@LAYERS
def test_moving_and_casting_keep_the_weights(make, device):
    layer = make()
    weights = layer.dequantize(torch.float32)
    assert layer.to(device).half().bfloat16().dequantize().dtype == layer.bias.dtype == torch.bfloat16
    layer.type(torch.float16).cpu().float()
    assert layer.dequantize().equal(weights)
    assert layer.to("meta")(torch.empty(3, 192, device="meta")).shape == (3, 40)


def through_safetensors(state, folder):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"a": torch.zeros(1, dtype=torch.uint8), **state}, folder / "model.safetensors")
    return {name: tensor for name, tensor in safetensors.load_file(folder / "model.safetensors").items() if name != "a"}


def through_torch_save(state, folder):
    torch.save(state, folder / "model.pt")
    return torch.load(folder / "model.pt", weights_only=True)


@LAYERS
@pytest.mark.parametrize("through", [through_safetensors, through_torch_save])
@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_a_state_dict_loads_into_a_layer_of_any_form(make, through, place, tmp_path):
    saved, x = nn.Sequential(make()), torch.randn(3, 192)
    with torch.device(place):
        model = nn.Sequential(nn.Linear(192, 40))
        kreg.torch.quantize(model, "nf4")
    model.load_state_dict(through(saved.state_dict(), tmp_path), assign=place == "meta")
    assert model(x).equal(saved(x))
    assert model[0].codes.data_ptr() % 16 == 0


def test_loading_keeps_the_buffers_in_place_and_refuses_what_does_not_fit():
    layer, saved = QuantizedLinear(192, 40), QuantizedLinear.from_linear(nn.Linear(192, 40))
    assert not layer(torch.randn(192)).any()
    addresses = [buffer.data_ptr() for buffer in layer.buffers()]
    layer.load_state_dict(saved.state_dict())
    assert [buffer.data_ptr() for buffer in layer.buffers()] == addresses
    with pytest.raises(RuntimeError, match=r"codes: hold weights of shape \(40, 190\)"):
        layer.load_state_dict(QuantizedLinear(190, 40, bias=False).state_dict(), strict=False)
    with pytest.raises(RuntimeError, match="_extra_state: is missing"):
        layer.load_state_dict(dict(nvfp4_layer().named_buffers()), strict=False)
    with pytest.raises(RuntimeError, match="_extra_state: must be uint8, not float16"):
        layer.load_state_dict({name: each.half() for name, each in saved.state_dict().items()})
    assert layer.dequantize().equal(saved.dequantize())


@LAYERS
def test_it_is_pickled_and_copied(make):
    layer, x, file = make(), torch.randn(3, 192), io.BytesIO()
    torch.save(layer, file)
    assert b"kreg.torch._" not in file.getvalue()
    for again in (torch.load(io.BytesIO(file.getvalue()), weights_only=False), copy.deepcopy(layer)):
        assert again(x).equal(layer(x))
        assert again.codes.data_ptr() != layer.codes.data_ptr()


@pytest.mark.gpu
@LAYERS
@torch.no_grad()
def test_it_is_captured_in_a_graph_with_no_warm_up(make):
    layer, x, graph = make(320).to("cuda", torch.float16), torch.zeros(4, 320).half().cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layer(x)
    x.normal_()
    graph.replay()
    assert_near(result, exact(layer, x))
    with pytest.raises(TypeError, match="f16 or bf16"):
        layer(x.float())


# ---- Compiling


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nvfp4_layer(64, 128), shuffled_layer(128, 64)
        self.gate_up = QuantizedLinear.from_linear(nn.Linear(64, 256), group=32)
        self.out = QuantizedLinear.from_linear(nn.Linear(128, 64, bias=False), "s8", group=None)
        self.layer_scale = nn.Parameter(torch.rand(128))

    def forward(self, x):
        x = x + self.down(functional.gelu(self.up(x) * self.layer_scale))
        gate, up = self.gate_up(x).chunk(2, -1)
        return x + self.out(functional.silu(gate) * up)


@pytest.fixture
def compiler():
    pytest.importorskip("torch", minversion="2.10")
    torch._dynamo.reset()


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("backend", ["inductor", "kreg"])
@torch.no_grad()
def test_it_compiles_whole_and_the_backend_fuses_its_epilogue(backend, device, dtype):
    block = Block().to(device, dtype)
    compiled = torch.compile(block, backend=backend, fullgraph=True, dynamic=True)
    for rows in (5, 9):
        x = torch.randn(2, rows, 64, device=device, dtype=dtype)
        compiled(x)
        with kreg.torch.watch() as usage:
            result = compiled(x)
        assert_close(result, block(x), rtol=0, atol=(1e-5 if device == "cpu" else 0.03) * float(result.abs().max()))
    words = [set(problem.words.split()) for problem in usage.problems]
    fused = [{"activation=gelu", "col_scale=True"}, {"beta=1"}, {"gate=halves", "activation=silu"}, {"beta=1"}]
    assert [wanted <= found for wanted, found in zip(fused, words, strict=True)] == [backend == "kreg"] * 4


@pytest.mark.usefixtures("compiler")
def test_it_is_exported_and_its_gradient_is_compiled(device, dtype):
    block, x = Block().to(device, dtype), torch.randn(5, 64, device=device, dtype=dtype, requires_grad=True)
    assert torch.export.export(block, (x,)).module()(x).equal(block(x))
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True)
    assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (compiled, block)))


# ---- Models


def test_quantize_reports_what_it_leaves():
    class Special(nn.Linear):
        pass

    layers = {name: nn.Linear(64, 64) for name in ("plain", "head", "skipped")}
    model = nn.ModuleDict(
        layers | {"special": Special(4, 4), "table": nn.Embedding(64, 64), "conv": nn.Conv1d(4, 4, 1)}
    )
    model["encoder"] = nn.TransformerEncoderLayer(8, 2, 8)
    model["head"].weight, model["again"] = model["table"].weight, model["plain"]
    calls = []
    model["plain"].register_forward_hook(lambda *_: calls.append(1))

    report = kreg.torch.quantize(model, select=lambda name, _: name != "skipped")
    assert report.converted == ["plain"]
    reasons = {"head": "shares its weight with table", "skipped": "not selected", "special": "subclass"}
    reasons |= {"conv": "Conv1d", "encoder.linear1": "TransformerEncoderLayer", "encoder.self_attn": "Multihead"}
    assert all(reason in report.left_alone[name] for name, reason in reasons.items())
    assert isinstance(model["again"], QuantizedLinear)
    model["plain"](torch.randn(64))
    assert calls == [1]
    assert kreg.torch.quantize(model).left_alone["plain"] == "it is quantised already"


def test_a_failure_names_the_layer_and_changes_nothing():
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64))
    model[1].weight.data[3, 5] = torch.nan
    with pytest.raises(ValueError, match="1: weight: row 3"):
        kreg.torch.quantize(model)
    assert type(model[0]) is nn.Linear


@pytest.mark.parametrize(
    ("name", "sizes", "layers"),
    [
        ("gpt2", {"n_embd": 64, "n_layer": 1, "n_head": 2}, 4),  # of Conv1D
        ("t5", {"d_model": 64, "d_ff": 96, "num_layers": 1, "decoder_start_token_id": 0}, 16),  # it looks at `weight`
    ],
)
@torch.no_grad()
def test_models_of_transformers(name, sizes, layers, device):
    transformers = pytest.importorskip("transformers")
    from examples.quantized_chat import logits_match

    config = transformers.AutoConfig.for_model(name, vocab_size=99, **sizes)
    twin = transformers.AutoModelForPreTraining.from_config(config).eval().to(device)
    dtype, tokens = torch.float32 if device == "cpu" else torch.float16, torch.randint(99, (2, 7), device=device)
    model = copy.deepcopy(twin.to(dtype))
    assert len(kreg.torch.quantize(model, group=32).converted) == layers
    assert logits_match(model, twin.float(), {"input_ids": tokens, "labels": tokens}, dtype)


def test_the_example_answers_with_a_pretrained_model(capsys):
    pytest.importorskip("transformers")
    from examples import quantized_chat

    try:
        status = quantized_chat.main(["--device", "cpu", "--tokens", "12"])
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert "Paris" in printed
    assert "layers on kreg: 210; left alone: 1" in printed


def test_a_functional_call_refuses_weights_of_another_form():
    plain, x = nn.Linear(128, 32), torch.randn(2, 128)
    layer, other = (QuantizedLinear.from_linear(plain, kind, scale_type="f32") for kind in ("nf4", "e2m1"))
    with pytest.raises(ValueError, match="load them instead"):
        torch.func.functional_call(layer, other.state_dict(), x)
    assert torch.equal(torch.func.functional_call(other, other.state_dict(), x), other(x))
    assert layer(x).shape == (2, 32)
