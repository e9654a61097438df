"""Trains the first stage of RepLKNet-31B on kreg: checks a step's gradients against PyTorch's, then times both."""

import argparse
import copy
import statistics
import sys
import time

import kreg.torch
import torch
from torch import Tensor, nn

LOSS_SCALE = 2.0**16  # keeps f16 gradients from underflowing


def conv_norm(inputs: int, outputs: int, size: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class LargeKernelBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.BatchNorm2d(channels), conv_norm(channels, channels), nn.ReLU())
        self.large = conv_norm(channels, channels, 31, groups=channels)
        self.small = conv_norm(channels, channels, 5, groups=channels)
        self.leave = nn.Sequential(nn.ReLU(), conv_norm(channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        inner = self.enter(x)
        return x.add(self.leave(self.large(inner) + self.small(inner)))


class FeedForward(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        wide = 4 * channels
        self.layers = nn.Sequential(
            nn.BatchNorm2d(channels), conv_norm(channels, wide), nn.GELU(), conv_norm(wide, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.layers(x))


class Trainer:
    def __init__(self, model: nn.Module, images: Tensor, target: Tensor) -> None:
        self.model, self.images, self.target = model, images, target
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.01 / LOSS_SCALE, momentum=0.9)

    def step(self) -> None:
        self.optimizer.zero_grad()
        with torch.autocast(self.images.device.type, torch.float16, enabled=self.images.dtype == torch.float16):
            loss = nn.functional.mse_loss(self.model(self.images), self.target)
        torch.autograd.backward(loss * LOSS_SCALE)
        self.optimizer.step()

    def first_gradients(self) -> dict[str, Tensor]:
        self.step()
        return {name: weight.grad.clone() for name, weight in self.model.named_parameters() if weight.grad is not None}

    def milliseconds(self, steps: int) -> float:
        """The median step, after one that warms up."""
        times = []
        for _ in range(1 + steps):
            started = time.perf_counter()
            self.step()
            if self.images.is_cuda:
                torch.cuda.synchronize()
            times.append(1000 * (time.perf_counter() - started))
        return statistics.median(times[1:])


def gradients_match(ours: dict[str, Tensor], theirs: dict[str, Tensor], exact: dict[str, Tensor]) -> bool:
    """Two f16 runs round differently, so each is measured against an f32 run, and ours may not be much further off."""

    def distance(gradients: dict[str, Tensor], *names: str) -> float:
        return float(torch.cat([(gradients[name] - exact[name]).flatten() for name in names]).norm())

    scale = float(torch.cat([gradient.flatten() for gradient in exact.values()]).norm())
    print(f"gradients, off those in f32 by: kreg {distance(ours, *exact) / scale:.2%}", end=", ")
    print(f"PyTorch {distance(theirs, *exact) / scale:.2%}")
    wrong = [
        name for name in exact if not distance(ours, name) <= 2 * distance(theirs, name) + 1e-3 * exact[name].norm()
    ]
    if wrong:
        print("WRONG:", *wrong)
    return not wrong


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    for name, default in (("batch", 64), ("channels", 128), ("size", 56), ("blocks", 2), ("steps", 10)):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args(arguments)
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("there is no GPU: try --device cpu --batch 2 --channels 8 --size 16")

    torch.manual_seed(0)
    blocks = [block(options.channels) for _ in range(options.blocks) for block in (LargeKernelBlock, FeedForward)]
    stage = nn.Sequential(*blocks).to(options.device)
    shape = (options.batch, options.channels, options.size, options.size)
    images, target = (torch.randn(shape, dtype=torch.float16, device=options.device) for _ in range(2))

    def trainer(dtype: torch.dtype, memory_format: torch.memory_format = torch.contiguous_format) -> Trainer:
        model = copy.deepcopy(stage).to(memory_format=memory_format)
        return Trainer(model, *(tensor.to(dtype, memory_format=memory_format) for tensor in (images, target)))

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        exact = trainer(torch.float32).first_gradients()

    torch.backends.cudnn.benchmark = True
    ours, theirs = trainer(torch.float16), trainer(torch.float16)
    print(kreg.torch.convert(ours.model))
    if not gradients_match(ours.first_gradients(), theirs.first_gradients(), exact):
        return 1

    our_time = ours.milliseconds(options.steps)
    print(f"a step on kreg: {our_time:.1f} ms")
    for layout, peer in (("first", theirs), ("last", trainer(torch.float16, torch.channels_last))):
        their_time = peer.milliseconds(options.steps)
        print(f"on PyTorch with channels {layout}: {their_time:.1f} ms, {their_time / our_time:.1f} times as long")
    return 0


if __name__ == "__main__":
    sys.exit(main())
