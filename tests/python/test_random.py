"""Seeded random problems, with their gradients, against PyTorch's own results in f64."""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytest

pytest.importorskip("torch")
import kreg.torch
import torch
from torch import Tensor
from torch.nn import functional

SEEDS = range(int(os.environ.get("KREG_TEST_SEEDS", "100")))
# Of the largest element: a rounding or two for narrow types, a long sum's worth for the others.
TOLERANCES = {torch.float16: 2**-9, torch.bfloat16: 2**-6, torch.float32: 2**-18, torch.float64: 2**-47}


@pytest.fixture(autouse=True)
def without_tf32() -> Iterator[None]:
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class Trial:
    def __init__(self, seed: int, device: str) -> None:
        dice = random.Random(seed)
        self.choice, self.randint, self.sample = dice.choice, dice.randint, dice.sample
        self.device = device
        self.dtype = self.choice(list(TOLERANCES))
        self.generator = torch.Generator().manual_seed(seed)

    def length(self, most: int) -> int:
        """Small, round or awkward."""
        return self.choice([self.randint(1, 4), 8 * self.randint(1, most // 8), self.randint(1, most)])

    def tensor(self, *shape: int) -> Tensor:
        """Its axes lie in any order, sometimes with gaps or off alignment."""
        axes = list(range(len(shape)))
        second_last = axes[:1] + axes[2:] + axes[1:2]
        order = self.choice([axes, axes, second_last, axes[:-2] + axes[:-3:-1], self.sample(axes, len(axes))])
        margins = [self.choice([0] * 9 + [1]) for _ in axes]
        stored = torch.randn([shape[axis] + margins[axis] for axis in order], generator=self.generator)
        tensor = stored.to(self.device, self.dtype).permute([order.index(axis) for axis in axes])
        return tensor[tuple(slice(margin, None) for margin in margins)]

    def bias(self, length: int) -> list[Tensor]:
        return self.choice([[], [self.tensor(length)]])

    def compare(
        self, ours: Callable[..., Tensor], theirs: Callable[..., Tensor], inputs: Sequence[Tensor], **keys: Any
    ) -> None:
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        exact_inputs = [tensor.detach().cpu().double().contiguous().requires_grad_() for tensor in inputs]
        result, exact = ours(*inputs, **keys), theirs(*exact_inputs, **keys)
        grad = self.tensor(*exact.shape)
        results = (result, *torch.autograd.grad(result, inputs, grad))
        expected = (exact, *torch.autograd.grad(exact, exact_inputs, grad.cpu().double().contiguous()))

        for name, got, wanted in zip(("result", "first", "second", "bias"), results, expected, strict=False):
            problem = f"{name} of {self.dtype} {[(tuple(t.shape), t.stride()) for t in inputs]} {keys}"
            assert (got.shape, got.dtype, got.device) == (wanted.shape, self.dtype, result.device), problem
            bound = TOLERANCES[self.dtype] * max(wanted.abs().max().item(), 1)
            assert (got.cpu() - wanted).abs().max().item() <= bound, problem


@pytest.mark.parametrize("seed", SEEDS)
def test_linear(seed: int, device: str) -> None:
    trial = Trial(seed, device)
    rows = [trial.length(most) for most in trial.choice([[], [300], [8, 40], [8, 8, 8]])]
    inputs, outputs = trial.length(300), trial.length(300)
    tensors = [trial.tensor(*rows, inputs), trial.tensor(outputs, inputs), *trial.bias(outputs)]
    trial.compare(kreg.torch.linear, functional.linear, tensors)


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul(seed: int, device: str) -> None:
    trial = Trial(seed, device)
    m, n, k = (trial.length(140) for _ in range(3))
    batch = [trial.randint(1, 3) for _ in range(3)]

    def factor(*matrix: int) -> Tensor:
        kept = [trial.choice([size, size, 1]) for size in batch[trial.randint(0, 3) :]]
        return trial.tensor(k) if trial.randint(0, 9) == 0 else trial.tensor(*kept, *matrix)

    trial.compare(kreg.torch.matmul, torch.matmul, [factor(m, k), factor(k, n)])


class Convolution:
    def __init__(self, trial: Trial) -> None:
        if trial.device == "cuda" and trial.dtype == torch.float64:  # which no GPU kernel convolves
            trial.dtype = torch.float16
        self.axes = trial.choice([1, 2, 2, 2, 3])
        kind = trial.choice(["dense", "dense", "grouped", "depthwise"])
        groups = {"dense": 1, "grouped": trial.randint(2, 4), "depthwise": trial.length(24)}[kind]
        per_group = (1, trial.choice([1, 1, 2])) if kind == "depthwise" else (trial.length(32), trial.length(32))
        self.inputs, self.outputs = (groups * channels for channels in per_group)
        longest = 15 if kind == "depthwise" and self.axes < 3 else 4 - self.axes // 3

        def each(*choices: int) -> list[int]:
            return [trial.choice(choices) for _ in range(self.axes)]

        self.filter = each(1, 3, trial.randint(1, longest))
        stride, dilation = trial.choice([each(1), each(1, 2, 3)]), trial.choice([each(1), each(1), each(1, 2, 3)])
        reach = [spacing * (taps - 1) for taps, spacing in zip(self.filter, dilation, strict=True)]
        padding = [trial.choice([0, extent // 2, trial.randint(0, extent)]) for extent in reach]
        self.size = [extent + trial.randint(1, 48 // self.axes**2) for extent in reach]
        self.images = trial.choice([[], [1], [2], [3]])
        self.keys: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed: int, device: str) -> None:
    trial = Trial(seed, device)
    conv = Convolution(trial)
    if max(conv.keys["stride"]) == 1:
        conv.keys["padding"] = trial.choice([conv.keys["padding"], "same", "valid"])
    x = trial.tensor(*conv.images, conv.inputs, *conv.size)
    w = trial.tensor(conv.outputs, conv.inputs // conv.keys["groups"], *conv.filter)
    theirs = getattr(functional, f"conv{conv.axes}d")
    trial.compare(kreg.torch.conv, theirs, [x, w, *trial.bias(conv.outputs)], **conv.keys)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed: int, device: str) -> None:
    trial = Trial(seed, device)
    conv = Convolution(trial)
    extra = [trial.randint(0, max(pair) - 1) for pair in zip(conv.keys["stride"], conv.keys["dilation"], strict=True)]
    x = trial.tensor(*conv.images, conv.outputs, *conv.size)
    w = trial.tensor(conv.outputs, conv.inputs // conv.keys["groups"], *conv.filter)
    theirs = getattr(functional, f"conv_transpose{conv.axes}d")
    tensors = [x, w, *trial.bias(conv.inputs)]
    trial.compare(kreg.torch.conv_transpose, theirs, tensors, output_padding=extra, **conv.keys)
