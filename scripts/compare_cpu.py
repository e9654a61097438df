"""Times kreg on the CPU against a peer, in one process and on the same arrays, and checks that the two agree.

    taskset -c 0-3 python3 -m scripts.compare_cpu configs/workloads/gemm_simt.toml type=f32,f64

The peer of a single gemm is NumPy's BLAS, and that of a batch or a convolution is PyTorch. Both sides get the
processors that the process may use. A row that no plain call of the peer computes is named and left out. Arguments that
it does not know go to `kreg explain`, which reads the problems. It needs the packages kreg, numpy, threadpoolctl and
torch.
"""

import argparse
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kreg
import numpy as np

from scripts import time_pytorch
from scripts.time_pytorch import UnsupportedError, Words

FEWEST_TURNS = 3
TURN_SECONDS = 0.02
# Idle threads spin for a while before they sleep, and would slow the other side's.
BLAS_SPIN_SECONDS = 0.1


@dataclass(frozen=True)
class Match:
    peer_name: str
    ours: Callable[[], Any]
    peer: Callable[[], Any]
    pause: float = 0


def gemm(words: Words, pin: Words) -> Match:
    if words["type"] not in ("f32", "f64") or not set(words) <= time_pytorch.GEMM_KEYS - {"batch"}:
        raise UnsupportedError("anything but a plain f32 or f64 product")
    m, n, k = (int(words[key]) for key in "mnk")
    dtype = np.dtype(time_pytorch.TYPES[words["type"]])
    random = np.random.default_rng(0)

    def matrix(rows: int, columns: int, layout_key: str) -> Any:
        order = {"row": "C", "col": "F"}[words.get(layout_key, "row")]
        return (random.random(rows * columns, dtype) - 0.5).reshape(rows, columns, order=order)

    a, b = matrix(m, k, "a_layout"), matrix(k, n, "b_layout")
    ours, theirs = np.empty((m, n), dtype), np.empty((m, n), dtype)
    libraries = importlib.import_module("threadpoolctl").threadpool_info()
    blas = next(library for library in libraries if library["user_api"] == "blas")
    name = f"{blas['internal_api']} {blas['version']}, {blas.get('architecture')} kernel, {blas['num_threads']} threads"
    return Match(
        name, lambda: kreg.matmul(a, b, out=ours, **pin), lambda: np.matmul(a, b, out=theirs), BLAS_SPIN_SECONDS
    )


def load_pytorch() -> tuple[Any, str]:
    """The module, and its name as a peer."""
    torch = time_pytorch.torch = importlib.import_module("torch")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    level = torch.backends.cpu.get_cpu_capability()
    return torch, f"PyTorch {torch.__version__}, {level}, {torch.get_num_threads()} threads"


def batched_gemm(problem: str, pin: Words) -> Match:
    torch, name = load_pytorch()
    a, b = time_pytorch.operation_of(problem, "cpu").make_inputs()
    ours, theirs = (a.new_empty(*a.shape[:-1], b.shape[-1]) for _ in range(2))
    return Match(name, lambda: kreg.matmul(a, b, out=ours, **pin), lambda: torch.bmm(a, b, out=theirs))


def convolution(words: Words, problem: str, pin: Words) -> Match:
    if "pad_end" in words:
        raise UnsupportedError("uneven padding")
    _, name = load_pytorch()
    operation = time_pytorch.operation_of(problem, "cpu")
    inputs = operation.make_inputs()
    x, w = inputs[-2:]
    keys: dict[str, Any] = {"groups": x.shape[1] // w.shape[1], **pin}
    for key in words.keys() & {"stride", "pad", "dilation"}:
        values = [int(value) for value in words[key].split(",")]
        keys[key] = tuple(values * ((x.ndim - 2) // len(values)))
    ours, peer = {
        "fprop": (lambda: kreg.conv(x, w, **keys), lambda: operation.call(*inputs)),
        "dgrad": (
            lambda: kreg.conv_transpose(inputs[0], w, size=x.shape[2:], **keys),
            lambda: operation.call(*inputs)[0],
        ),
        "wgrad": (
            lambda: kreg.conv_weight_grad(x, inputs[0], filter=w.shape[2:], **keys),
            lambda: operation.call(*inputs)[1],
        ),
    }[words.get("pass", "fprop")]
    return Match(name, ours, peer)


def match_of(all_words: Words) -> Match:
    """A pin on the kernel is for kreg's side alone."""
    words = dict(all_words)
    pin = {"kernel": words.pop("kernel")} if "kernel" in words else {}
    problem = " ".join(f"{key}={value}" for key, value in words.items())
    if words["op"] != "gemm":
        return convolution(words, problem, pin)
    return batched_gemm(problem, pin) if "batch" in words else gemm(words, pin)


def agree(match: Match, type_name: str) -> bool:
    ours, theirs = match.ours(), match.peer()
    tolerance = {"f64": 1e-12, "f32": 1e-4}.get(type_name, 2e-2)
    return bool(abs(ours - theirs).max() <= tolerance * abs(theirs).max())


def median_seconds(match: Match, budget: float, clock: Callable[[], float]) -> tuple[float, float]:
    """Ours and the peer's. The sides take turns, so that both meet the same noise."""
    times: tuple[list[float], list[float]] = ([], [])
    turns = 0
    while turns < FEWEST_TURNS or sum(map(sum, times)) < budget:
        turns += 1
        for side, call in zip(times, (match.ours, match.peer), strict=True):
            time.sleep(match.pause)
            now = clock()
            end = now + TURN_SECONDS
            while now < end:
                call()
                started, now = now, clock()
                side.append(now - started)
    return statistics.median(times[0]), statistics.median(times[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kreg", default="kreg", help="the kreg program (default: from PATH)")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each problem (default: %(default)s)")
    parser.add_argument("--cpu-time", action="store_true", help="leave out other programs' time; for one processor")
    options, arguments = parser.parse_known_args()
    if options.cpu_time and len(os.sched_getaffinity(0)) > 1:
        parser.error("--cpu-time would count threads that only wait: keep to one processor, as with taskset -c 0")
    clock = time.process_time if options.cpu_time else time.perf_counter

    ratios: dict[str, list[float]] = {}
    print(f"{'name':<20}{'pass':<6}{'type':<6}{'kernel':<38}{'us':>12}{'peer us':>12}{'ratio':>7}")
    for row in time_pytorch.read_problems(options.kreg, arguments):
        words = dict(word.split("=", 1) for word in row["problem"].split())
        try:
            match = match_of(words)
        except UnsupportedError as error:
            print(f"{row['name']}: the peer is not timed on {error}", file=sys.stderr)
            continue
        if not agree(match, words["type"]):
            sys.exit(f"{row['name']}: kreg and {match.peer_name} disagree on {row['problem']}")
        ours, peer = median_seconds(match, options.seconds, clock)
        ratios.setdefault(f"{words['type']} against {match.peer_name}", []).append(peer / ours)
        figures = f"{1e6 * ours:>12.1f}{1e6 * peer:>12.1f}{peer / ours:>7.2f}"
        which = words.get("pass", "" if words["op"] == "gemm" else "fprop")
        print(f"{row['name']:<20}{which:<6}{words['type']:<6}{row['kernel']:<38}{figures}", flush=True)
    if not ratios:
        sys.exit("no row was timed")
    for title, values in ratios.items():
        print(f"{title}: geometric mean {statistics.geometric_mean(values):.2f}, worst {min(values):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
