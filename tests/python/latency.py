"""Prints the host's microseconds for an eager call: whole, and without the plan's run, which launches the kernels."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from unittest import mock

import kreg.torch
import torch
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BURSTS = 200
CALLS = 50  # few enough that the GPU's queue never fills


def microseconds(call: Callable[[], object]) -> float:
    bursts = []
    for _ in range(BURSTS):
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(CALLS):
            call()
        bursts.append(time.perf_counter() - started)
    return statistics.median(bursts) / CALLS * 1e6


def report(name: str, ours: Callable[..., object], theirs: Callable[..., object], *operands: torch.Tensor) -> None:
    whole = microseconds(partial(ours, *operands))
    with mock.patch("kreg._native.run", lambda *_: None):
        added = microseconds(partial(ours, *operands))
    print(f"{name:<36}{whole:8.1f}{added:8.1f}{microseconds(partial(theirs, *operands)):9.1f}")


def main() -> None:
    ones = partial(torch.ones, dtype=torch.float16, device=DEVICE)
    a, deep, bias = ones(64, 64), ones(64, 4096), ones(64)
    x, w, taps = ones(1, 8, 8, 64).movedim(-1, 1), ones(64, 3, 3, 64).movedim(-1, 1), ones(64, 1, 3, 3)
    conv2d = partial(functional.conv2d, padding=1)

    print(f"{DEVICE:<36}{'whole':>8}{'added':>8}{'PyTorch':>9}")
    report("kreg.matmul", kreg.matmul, torch.matmul, a, a)
    report("kreg.matmul, with a workspace", partial(kreg.matmul, split_k=4), torch.matmul, deep, deep.t())
    report("kreg.conv", partial(kreg.conv, pad=1), conv2d, x, w)
    report("kreg.depthwise_conv", partial(kreg.depthwise_conv, pad=1), partial(conv2d, groups=64), x, taps)
    for suffix, needs_grad in (("", False), (", for autograd", True)):
        a, w = a.requires_grad_(needs_grad), w.requires_grad_(needs_grad)
        report(f"kreg.torch.linear{suffix}", kreg.torch.linear, functional.linear, a, a, bias)
        report(f"kreg.torch.conv{suffix}", partial(kreg.torch.conv, padding=1), conv2d, x, w, bias)


if __name__ == "__main__":
    main()
