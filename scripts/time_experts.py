"""Times grouped, gated and block-scaled products against their peers, and prints the table in Markdown. It needs a GPU.

    python3 -m scripts.time_experts            # one row for each kind of work, as geometric means
    python3 -m scripts.time_experts --layers   # then a row for each layer too

Both sides run on the same random inputs, which rotate past twice the L2 cache. They are captured in CUDA graphs with a
foreign kernel between calls, and replayed in turn. A ratio is the peer's time over kreg's.
"""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import kreg
import kreg.torch
import torch
from torch import Tensor

from scripts.time_pytorch import device_lock

EXPERTS = {"Mixtral": (8, 2, 4096, 14336), "Qwen3": (128, 8, 2048, 768)}  # experts, chosen by a token, hidden, inner
GATED = {"Llama-3-8B": (28672, 4096), "Qwen3-0.6B": (6144, 1024)}  # n, k
DEEPSEEK = {
    "qkv_a": (2112, 7168),
    "q_b": (24576, 1536),
    "kv_b": (32768, 512),
    "o": (7168, 16384),
    "up": (4096, 7168),
    "down": (7168, 2048),
}
BLOCK = 128
POPULARITY_DEVIATION = 0.5
BURST_US = 1500
MOST_CALLS = 64
TOLERANCE = 0.01

Call = Callable[..., Tensor]


@dataclass(frozen=True)
class Layer:
    work: str
    peer_name: str
    name: str
    make_inputs: Callable[[], list[Tensor]]
    peer: Call
    ours: Call
    expected: Call | None = None  # if the peer computes something else


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(dtype)


def routed_ends(tokens: int, experts: int, chosen: int) -> Tensor:
    """Each token picks its experts at random, and some are more popular than others."""
    dice = random.Random(1)
    popularity = torch.tensor([dice.gauss(0, POPULARITY_DEVIATION) for _ in range(experts)])
    noise = torch.empty(tokens, experts).exponential_(generator=torch.Generator().manual_seed(1)).log()
    counts = torch.bincount((popularity - noise).topk(chosen).indices.flatten(), minlength=experts)
    return counts.cumsum(0).to("cuda", torch.int32)


def grouped_inputs(gradient: bool, tokens: int, experts: int, chosen: int, n: int, k: int) -> list[Tensor]:
    x, ends = normal(tokens * chosen, k), routed_ends(tokens, experts, chosen)
    return [normal(len(x), n).mT, x, ends] if gradient else [x, normal(experts, n, k).mT, ends]


def grouped_layers() -> Iterator[Layer]:
    for title, gradient, tokens in (("forward", False, 32), ("forward", False, 4096), ("weight gradient", True, 4096)):
        for model, (experts, chosen, hidden, inner) in EXPERTS.items():
            for name, n, k in (("up", 2 * inner, hidden), ("down", hidden, inner)):
                inputs = partial(grouped_inputs, gradient, tokens, experts, chosen, n, k)
                work = f"experts in bf16, {tokens} tokens, {title}"
                yield Layer(
                    work, "`torch._grouped_mm`", f"{model} {name}", inputs, torch._grouped_mm, kreg.torch.grouped_mm
                )


def gated_inputs(m: int, n: int, k: int) -> list[Tensor]:
    return [normal(m, k), (normal(n, k) / math.sqrt(k)).mT]


def swiglu_on_pytorch(x: Tensor, w: Tensor) -> Tensor:
    gate, up = (x @ w).chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def gated_layers() -> Iterator[Layer]:
    swiglu = partial(kreg.matmul, gate="halves", activation="silu")
    for name, (n, k) in GATED.items():
        for m in (16, 64, 256, 1024, 2048, 4096):
            inputs = partial(gated_inputs, m, n, k)
            work = "SwiGLU, m of 16 to 4096"
            yield Layer(
                work, "kreg's plain product", f"{name}, m = {m}", inputs, kreg.matmul, swiglu, swiglu_on_pytorch
            )


def scaled_inputs(m: int, n: int, k: int) -> list[Tensor]:
    a, b = normal(m, k, dtype=torch.float8_e4m3fn), normal(n, k, dtype=torch.float8_e4m3fn)
    shapes = (k // BLOCK, m), (math.ceil(n / BLOCK), k // BLOCK)
    return [a, b.mT, *(torch.rand(shape, device="cuda").add(1).mT for shape in shapes)]


def scaled_layers() -> Iterator[Layer]:
    peer, ours = (partial(call, out_dtype=torch.bfloat16) for call in (torch._scaled_mm, kreg.torch.scaled_mm))
    for m in (64, 4096):
        for name, (n, k) in DEEPSEEK.items():
            work = f"block-scaled fp8, DeepSeek-V3, m = {m}"
            yield Layer(work, "cuBLAS", name, partial(scaled_inputs, m, n, k), peer, ours)


def replay_us(run: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()  # so that the timed run is queued before the GPU gets to it
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) * 1000)


def burst(call: Call, copies: Sequence[list[Tensor]], calls: int) -> torch.cuda.CUDAGraph:
    foreign = torch.zeros(32, device="cuda")
    call(*copies[0])
    results: dict[int, Tensor] = {}  # held, so that the outputs rotate too
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for index in range(calls):
        results[index % len(copies)] = call(*copies[index % len(copies)])
        foreign.add_(1)
    graph.capture_end()
    return graph


def microseconds(layer: Layer, sides: Sequence[Call], turns: int) -> list[float]:
    copies = [layer.make_inputs()]
    expected = (layer.expected or layer.peer)(*copies[0])
    if (error := float((layer.ours(*copies[0]) - expected).norm() / expected.norm())) > TOLERANCE or math.isnan(error):
        sys.exit(f"{layer.work}, {layer.name}: kreg's result differs from PyTorch's by {error:.2g}")

    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    copies += [layer.make_inputs() for _ in range(2 * cache_bytes // sum(tensor.nbytes for tensor in copies[0]))]
    wanted = min(math.ceil(BURST_US / replay_us(lambda: layer.ours(*copies[0]))), MOST_CALLS)
    calls = math.ceil(wanted / len(copies)) * len(copies)
    graphs = [burst(side, copies, calls) for side in (*sides, lambda *inputs: inputs[0])]
    times: dict[torch.cuda.CUDAGraph, list[float]] = {graph: [] for graph in graphs}
    for turn in range(turns):
        for graph in graphs if turn % 2 else reversed(graphs):
            times[graph].append(replay_us(graph.replay))
    *bursts, foreign_alone = (statistics.median(times[graph]) for graph in graphs)
    return [(us - foreign_alone) / calls for us in bursts]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--layers", action="store_true", help="also print a table of the single layers")
    parser.add_argument("--turns", type=int, default=7, help="of each side (default: %(default)s)")
    parser.add_argument("--lock", type=Path, help="take turns on the device with the processes that name this file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")

    layers = [*grouped_layers(), *gated_layers(), *scaled_layers()]
    with device_lock(options.lock, alone=True), torch.cuda.stream(torch.cuda.Stream()):
        times = [microseconds(layer, (layer.peer, layer.ours), options.turns) for layer in layers]

    ratios: dict[tuple[str, str], list[float]] = {}
    for layer, (theirs, ours) in zip(layers, times, strict=True):
        ratios.setdefault((layer.work, layer.peer_name), []).append(theirs / ours)
    print("| work | peer | mean ratio | worst | best |\n|---|---|---|---|---|")
    for (work, peer), each in ratios.items():
        print(f"| {work} | {peer} | {statistics.geometric_mean(each):.2f} | {min(each):.2f} | {max(each):.2f} |")
    if options.layers:
        print("\n| work | layer | peer, µs | kreg, µs | ratio |\n|---|---|---|---|---|")
        for layer, (theirs, ours) in zip(layers, times, strict=True):
            print(f"| {layer.work} | {layer.name} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.3f} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
