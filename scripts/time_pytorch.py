"""Times PyTorch on kreg's problems, as `kreg bench` times a plugin, and prints one JSON object a line.

    python3 -m scripts.time_pytorch configs/workloads/dwconv_large.toml type=f16,bf16

Arguments that it does not know go to `kreg explain`, which reads the problems. It serves plain gemm, conv and dwconv
problems of floats; a row with an epilogue or unusual storage is reported as unsupported.
"""

import argparse
import fcntl
import importlib
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

torch: Any = None  # imported once the problems are read: it takes seconds, and need not be installed to lint this

TYPES = {"f16": "float16", "bf16": "bfloat16", "tf32": "float32", "f32": "float32", "f64": "float64"}
GEMM_KEYS = {"op", "type", "m", "n", "k", "batch", "a_layout", "b_layout"}
CONV_KEYS = {"op", "type", "pass", "layout", "n", "c", "k", "groups", "multiplier", "max_workspace"}
AXIS_KEYS = {"size", "filter", "stride", "pad", "pad_end", "dilation"}
BURST_SECONDS = 1.5e-3
LONGEST_BURST_SECONDS = 20e-3
MOST_COPIES = 256
FOREIGN_KERNELS_PER_GRAPH = 200
MOST_CACHED_BYTES = 2 << 30

Words = dict[str, str]


class UnsupportedError(Exception):
    pass


@dataclass(frozen=True)
class Operation:
    """`call` takes the tensors that `make_inputs` gives."""

    make_inputs: Callable[[], list[Any]]
    call: Callable[..., Any]


def random_tensor(words: Words, shape: Sequence[int], device: str) -> Any:
    return torch.randn(*shape, dtype=getattr(torch, TYPES[words["type"]]), device=device)


def gemm(words: Words, device: str) -> Operation:
    m, n, k = (int(words[key]) for key in "mnk")
    batch = [int(words["batch"])] if "batch" in words else []

    def matrix(rows: int, columns: int, layout_key: str) -> Any:
        layout = words.get(layout_key, "row")
        if layout == "row":
            return random_tensor(words, [*batch, rows, columns], device)
        if layout == "col":
            return random_tensor(words, [*batch, columns, rows], device).mT
        raise UnsupportedError(f"{layout_key}={layout}")

    return Operation(lambda: [matrix(m, k, "a_layout"), matrix(k, n, "b_layout")], torch.matmul)


def convolution(words: Words, device: str) -> Operation:
    axes = max(len(words.get(key, "").split(",")) for key in AXIS_KEYS)

    def per_axis(key: str, default: str = "") -> list[int]:
        values = [int(value) for value in words.get(key, default).split(",")]
        return values * (axes // len(values))

    size, taps = per_axis("size"), per_axis("filter")
    stride, pad, dilation = per_axis("stride", "1"), per_axis("pad", "0"), per_axis("dilation", "1")
    # A causal convolution is written as one padded at both ends, whose last outputs are left unread.
    if "pad_end" in words and any(after > before for before, after in zip(pad, per_axis("pad_end"), strict=True)):
        raise UnsupportedError(f"pad_end={words['pad_end']}")
    out_size = [(size[i] + 2 * pad[i] - dilation[i] * (taps[i] - 1) - 1) // stride[i] + 1 for i in range(axes)]
    n, c = int(words["n"]), int(words["c"])
    k = int(words["k"]) if "k" in words else c * int(words.get("multiplier", "1"))
    groups = c if words["op"] == "dwconv" else int(words.get("groups", "1"))
    layout = words.get("layout", "nchw")
    if layout[-1].isdigit():
        raise UnsupportedError(f"layout={layout}")

    def tensor(count: int, channels: int, extent: list[int]) -> Any:
        if layout.endswith("c"):
            return random_tensor(words, [count, *extent, channels], device).movedim(-1, 1)
        return random_tensor(words, [count, channels, *extent], device)

    settings = (stride, pad, dilation, False, [0] * axes, groups)
    which = words.get("pass", "fprop")
    if which == "fprop":
        return Operation(
            lambda: [tensor(n, c, size), tensor(k, c // groups, taps)],
            lambda x, w: torch.ops.aten.convolution(x, w, None, *settings),
        )
    wanted = [which == "dgrad", which == "wgrad", False]
    return Operation(
        lambda: [tensor(n, k, out_size), tensor(n, c, size), tensor(k, c // groups, taps)],
        lambda dy, x, w: torch.ops.aten.convolution_backward(dy, x, w, None, *settings, wanted),
    )


def operation_of(problem: str, device: str) -> Operation:
    words = {"op": "gemm", "type": "f16"} | dict(word.split("=", 1) for word in problem.split())
    is_gemm = words["op"] == "gemm"
    for key, value in words.items():
        if key not in (GEMM_KEYS if is_gemm else CONV_KEYS | AXIS_KEYS) or (key == "type" and value not in TYPES):
            raise UnsupportedError(f"{key}={value}")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = words["type"] == "tf32"
    return gemm(words, device) if is_gemm else convolution(words, device)


def seconds_of(work: Callable[[], object], device: str, rounds: int = 1) -> float:
    """The median of the rounds. A GPU gets them all before the first wait, so that it never idles between them."""
    if device == "cpu":
        moments = [time.perf_counter()]
        for _ in range(rounds):
            work()
            moments.append(time.perf_counter())
        return statistics.median(end - start for start, end in itertools.pairwise(moments))
    events = [torch.cuda.Event(enable_timing=True) for _ in range(rounds + 1)]
    events[0].record()
    for event in events[1:]:
        work()
        event.record()
    events[-1].synchronize()
    return statistics.median(float(start.elapsed_time(end)) for start, end in itertools.pairwise(events)) / 1e3


def captured(work: Callable[[], object]) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):  # torch.cuda.graph would empty the allocator's cache each time
        torch.cuda.synchronize()
        graph.capture_begin()
        work()
        graph.capture_end()
    replay: Callable[[], object] = graph.replay
    return replay


class ForeignKernel:
    """A tiny kernel that stands between calls, as other layers do in a model."""

    def __init__(self) -> None:
        self._values = torch.zeros(32, device="cuda")
        self.launch()
        self._alone = captured(self._launch_many)

    def launch(self) -> None:
        self._values.add_(1)

    def _launch_many(self) -> None:
        for _ in range(FOREIGN_KERNELS_PER_GRAPH):
            self.launch()

    def seconds(self) -> float:
        return seconds_of(self._alone, "cuda", 9) / FOREIGN_KERNELS_PER_GRAPH


def microseconds_of(
    operation: Operation, inputs: list[Any], device: str, budget: float, foreign: ForeignKernel | None
) -> float:
    """The median of bursts over inputs that rotate past twice the L2 cache; on a GPU each burst is a graph."""
    probe = seconds_of(lambda: operation.call(*inputs), device)
    if probe > LONGEST_BURST_SECONDS and device != "cpu":  # neither the launch, the neighbours nor the cache matters
        rounds = int(budget / probe)
        return 1e6 * (seconds_of(lambda: operation.call(*inputs), device, rounds) if rounds else probe)

    cache_bytes = 0 if device == "cpu" else torch.cuda.get_device_properties(device).L2_cache_size
    wanted_copies = min(2 * cache_bytes // sum(tensor.nbytes for tensor in inputs) + 1, MOST_COPIES)
    calls = max(1, min(max(math.ceil(BURST_SECONDS / probe), wanted_copies), int(LONGEST_BURST_SECONDS / probe)))
    copies = [inputs] + [operation.make_inputs() for _ in range(min(wanted_copies, calls) - 1)]

    def burst() -> None:
        # Holding the results makes the outputs rotate too.
        results = [None] * len(copies)
        for index in range(calls):
            results[index % len(copies)] = operation.call(*copies[index % len(copies)])
            if foreign:
                foreign.launch()

    work = burst if device == "cpu" else captured(burst)
    rounds = max(3, int(budget / seconds_of(work, device)))
    return 1e6 * (seconds_of(work, device, rounds) / calls - (foreign.seconds() if foreign else 0))


@contextmanager
def device_lock(path: Path | None, *, alone: bool) -> Iterator[None]:
    """The lock of `kreg bench --lock`."""
    if path is None:
        yield
        return
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def share_until_exit(path: Path | None) -> None:
    """The driver does the last of a process's work on the device as that process ends."""
    if path is not None:
        fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)


def time_problem(problem: str, options: argparse.Namespace, foreign: ForeignKernel | None) -> float:
    operation = operation_of(problem, options.device)
    # The first call loads code and lets cuDNN choose, which with --search it does by timing.
    with device_lock(options.lock, alone=options.search):
        inputs = operation.make_inputs()
        seconds_of(lambda: operation.call(*inputs), options.device)
    with device_lock(options.lock, alone=True):
        us = microseconds_of(operation, inputs, options.device, options.seconds, foreign)
        # Each graph leaves a pool of memory behind, which other processes on the device may need.
        if options.device != "cpu" and torch.cuda.memory_reserved() > MOST_CACHED_BYTES:
            torch.cuda.empty_cache()
    return us


def read_problems(kreg: str, arguments: Sequence[str]) -> list[dict[str, Any]]:
    command = [kreg, "explain", "--json", "--device=cpu", *arguments]
    try:
        explained = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {kreg}: {error.strerror}; name the program with --kreg")
    if explained.returncode not in (0, 1):  # 1: kreg cannot serve some row, which PyTorch still may
        sys.exit(explained.returncode)
    return [json.loads(line) for line in explained.stdout.splitlines()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda", help="cpu or cuda[:N] (default: %(default)s)")
    parser.add_argument("--kreg", default="kreg", help="the kreg program (default: from PATH)")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each problem (default: %(default)s)")
    parser.add_argument("--chain", action="store_true", help="time calls back to back, with no foreign kernel between")
    parser.add_argument("--lock", type=Path, help="take turns on the device with the processes that name this file")
    parser.add_argument("--threads", type=int, help="on the CPU (default: PyTorch's choice)")
    parser.add_argument("--search", action="store_true", help="let cuDNN try its algorithms, which can take minutes")
    options, arguments = parser.parse_known_args()
    rows = read_problems(options.kreg, arguments)

    global torch  # noqa: PLW0603
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        sys.exit(f"PyTorch is needed: {error}")
    foreign = None
    if options.device != "cpu":
        if not torch.cuda.is_available():
            sys.exit("PyTorch finds no GPU; try --device cpu")
        with device_lock(options.lock, alone=False):
            torch.cuda.set_device(torch.device(options.device).index or 0)
            foreign = None if options.chain else ForeignKernel()
    if options.threads:
        torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark = options.search

    status = 0
    for row in rows:
        result = {"name": row["name"], "problem": row["problem"], "plugin": "pytorch", "status": "ok"}
        try:
            result["us"] = round(time_problem(row["problem"], options, foreign), 2)
            result["timing"] = "chain" if options.chain else "apart"
        except UnsupportedError as error:
            result |= {"status": "unsupported", "detail": f"no plain PyTorch call takes {error}"}
            status = 1
        print(json.dumps(result), flush=True)
    share_until_exit(options.lock)
    return status


if __name__ == "__main__":
    sys.exit(main())
