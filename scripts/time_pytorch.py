"""Times PyTorch on kreg's problems, as `kreg bench` times a plugin, and prints one JSON object a line.

    python3 -m scripts.time_pytorch configs/workloads/dwconv_large.toml type=f16,bf16

Arguments that it does not know go to `kreg explain`, which reads the problems. It serves plain gemm, conv and dwconv
problems of floats; a row with an epilogue or unusual storage is reported as unsupported.
"""

import argparse
import importlib
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

torch: Any = None  # imported once the problems are read: it takes seconds, and need not be installed to lint this

TYPES = {"f16": "float16", "bf16": "bfloat16", "tf32": "float32", "f32": "float32", "f64": "float64"}
GEMM_KEYS = {"op", "type", "m", "n", "k", "batch", "a_layout", "b_layout"}
CONV_KEYS = {"op", "type", "pass", "layout", "n", "c", "k", "groups", "multiplier"}
AXIS_KEYS = {"size", "filter", "stride", "pad", "dilation"}
BURST_SECONDS = 1.5e-3
LONGEST_BURST_SECONDS = 20e-3
MOST_COPIES = 256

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


def seconds_of(work: Callable[[], object], device: str) -> float:
    if device == "cpu":
        started = time.perf_counter()
        work()
        return time.perf_counter() - started
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def microseconds_of(operation: Operation, device: str, budget: float) -> float:
    """The median of bursts over inputs that rotate past twice the L2 cache; on a GPU each burst is a graph."""
    copies = [operation.make_inputs()]
    operation.call(*copies[0])  # loads code, and lets cuDNN choose
    probe = seconds_of(lambda: operation.call(*copies[0]), device)
    if probe > LONGEST_BURST_SECONDS / 10 and device != "cpu":  # neither the launch nor the cache matters
        more = [seconds_of(lambda: operation.call(*copies[0]), device) for _ in range(int(budget / probe))]
        return 1e6 * statistics.median([probe, *more])

    cache_bytes = 0 if device == "cpu" else torch.cuda.get_device_properties(device).L2_cache_size
    wanted_copies = min(2 * cache_bytes // sum(tensor.nbytes for tensor in copies[0]) + 1, MOST_COPIES)
    calls = max(1, min(max(math.ceil(BURST_SECONDS / probe), wanted_copies), int(LONGEST_BURST_SECONDS / probe)))
    copies += [operation.make_inputs() for _ in range(min(wanted_copies, calls) - 1)]

    def burst() -> None:
        # Holding the results makes the outputs rotate too.
        results = [None] * len(copies)
        for index in range(calls):
            results[index % len(copies)] = operation.call(*copies[index % len(copies)])

    work: Callable[[], object] = burst
    if device != "cpu":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):  # torch.cuda.graph would empty the allocator's cache each time
            torch.cuda.synchronize()
            graph.capture_begin()
            burst()
            graph.capture_end()
        work = graph.replay
    rounds = max(3, int(budget / seconds_of(work, device)))
    return 1e6 * statistics.median(seconds_of(work, device) for _ in range(rounds)) / calls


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
    parser.add_argument("--threads", type=int, help="on the CPU (default: PyTorch's choice)")
    parser.add_argument("--search", action="store_true", help="let cuDNN try its algorithms, which can take minutes")
    options, arguments = parser.parse_known_args()
    rows = read_problems(options.kreg, arguments)

    global torch  # noqa: PLW0603
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        sys.exit(f"PyTorch is needed: {error}")
    if options.device != "cpu":
        if not torch.cuda.is_available():
            sys.exit("PyTorch finds no GPU; try --device cpu")
        torch.cuda.set_device(torch.device(options.device).index or 0)
    if options.threads:
        torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark = options.search

    status = 0
    for row in rows:
        result = {"name": row["name"], "problem": row["problem"], "plugin": "pytorch", "status": "ok"}
        try:
            operation = operation_of(row["problem"], options.device)
            result["us"] = round(microseconds_of(operation, options.device, options.seconds), 2)
        except UnsupportedError as error:
            result |= {"status": "unsupported", "detail": f"no plain PyTorch call takes {error}"}
            status = 1
        print(json.dumps(result), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
