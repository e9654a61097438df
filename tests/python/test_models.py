"""Whole models."""

import copy

import pytest

pytest.importorskip("torch")
import kreg.torch
import torch
from torch import nn

from examples import replknet


@pytest.fixture
def resnet18(device: str) -> nn.Module:
    """Pretrained for the CPU. Machines with a GPU often have no network, so there the weights are seeded."""
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    try:
        model: nn.Module = timm.create_model("resnet18.a1_in1k", pretrained=device == "cpu", zero_init_last=False)
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    return model.eval()


@pytest.mark.parametrize(
    ("dtype", "memory_format", "tolerance"),
    [(torch.float32, torch.contiguous_format, 2e-5), (torch.float16, torch.channels_last, 5e-3)],
    ids=["f32", "f16"],
)
def test_resnet18_gives_pytorchs_logits(
    resnet18: nn.Module, dtype: torch.dtype, memory_format: torch.memory_format, tolerance: float, device: str
) -> None:
    coarse = torch.randn(2, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    images = nn.functional.interpolate(coarse, size=224, mode="bilinear")
    ours = copy.deepcopy(resnet18).to(device, dtype, memory_format=memory_format)
    report = kreg.torch.convert(ours)
    assert (len(report.converted), report.left_alone) == (21, {})

    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = resnet18(images)
        logits = ours(images.to(device, dtype, memory_format=memory_format)).cpu()
    error = ((logits - expected).abs().max() / expected.abs().max()).item()
    print(f"the logits are off by {error:.1e} of the largest")
    assert error <= tolerance
    assert logits.argmax(1).equal(expected.argmax(1))


def tokens():
    return torch.randint(1000, 5000, (2, 12))


PRETRAINED = {
    "openai-community/gpt2": ("AutoModelForCausalLM", lambda: {"input_ids": tokens()}),
    "google-bert/bert-base-uncased": ("AutoModelForMaskedLM", lambda: {"input_ids": tokens()}),
    "openai/whisper-tiny": (
        "AutoModelForSpeechSeq2Seq",
        lambda: {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": tokens()[:1]},
    ),
    "facebook/wav2vec2-base-960h": ("AutoModelForCTC", lambda: {"input_values": torch.randn(1, 8000)}),
}


@pytest.mark.parametrize("name", PRETRAINED)
def test_a_pretrained_transformer_runs_on_kreg_under_enable(name):
    transformers = pytest.importorskip("transformers")
    kind, make_inputs = PRETRAINED[name]
    try:
        model = getattr(transformers, kind).from_pretrained(name)
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    torch.manual_seed(0)
    inputs = make_inputs()
    with torch.inference_mode():
        expected = model(**inputs).logits
        with kreg.torch.enable(), kreg.torch.watch() as usage:
            logits = model(**inputs).logits
    difference = ((logits - expected).abs().max() / expected.abs().max()).item()
    print(f"{usage}\nthe logits are off by {difference:.1e} of the largest")
    assert difference <= 2e-5
    assert usage.share_outside_attention >= 0.99


def test_the_replknet_example(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)  # put back afterwards
    assert replknet.main([f"--device={device}", "--batch=4", "--channels=8", "--size=16", "--steps=1"]) == 0
