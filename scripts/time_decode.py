"""Times a decode step of a model shaped like Llama-3-8B, in bf16 and quantised, and prints the table in Markdown.

    python3 -m scripts.time_decode --sequences 1 16

It needs a GPU with 32 GB. A step finds the next token of each sequence, over a full cache of keys and values.
Each side is compiled and captured in a CUDA graph, and the sides are replayed in turn. The weights are random, and the
bf16 sides have the dequantised ones. As in most engines, query, key and value are one layer, and so are gate and up.
One quantised side keeps its output layer in bf16, as most checkpoints do. The other has every linear layer quantised,
as `kreg.torch.quantize` leaves a model. Inductor's time over each side's stands in brackets.
"""

import argparse
import copy
import statistics
import sys
from pathlib import Path

import kreg.torch
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from scripts.time_pytorch import device_lock

WIDTH, INNER, HEADS, KEY_HEADS, HEAD_WIDTH, VOCABULARY = 4096, 14336, 32, 8, 128, 128256
REPLAYS = 5  # in each turn


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.qkv = nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD_WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_up = nn.Linear(WIDTH, 2 * INNER, bias=False)
        self.down = nn.Linear(INNER, WIDTH, bias=False)


def rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, -1)
    return heads * cos + torch.cat((-second, first), -1) * sin


def run_block(
    block: Block, x: Tensor, keys: Tensor, values: Tensor, position: Tensor, cos: Tensor, sin: Tensor
) -> Tensor:
    heads = block.qkv(block.attention_norm(x)).view(len(x), -1, 1, HEAD_WIDTH)
    query, key, value = heads.split((HEADS, KEY_HEADS, KEY_HEADS), 1)
    keys.index_copy_(2, position, rotated(key, cos, sin))
    values.index_copy_(2, position, value)
    # The queries that share a key's head are that head's rows.
    rows = rotated(query, cos, sin).view(len(x), KEY_HEADS, -1, HEAD_WIDTH)
    x = x + block.out(functional.scaled_dot_product_attention(rows, keys, values).reshape(x.shape))
    gate, up = block.gate_up(block.mlp_norm(x)).chunk(2, -1)
    return x + block.down(functional.silu(gate) * up)


class Step:
    """What the sides share: the embedding, and the inputs of one step."""

    def __init__(self, sequences: int, options: argparse.Namespace) -> None:
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.tokens = torch.randint(VOCABULARY, (sequences,))
        shape = (sequences, KEY_HEADS, options.context, HEAD_WIDTH)
        self.caches = [(torch.randn(shape), torch.randn(shape)) for _ in range(options.layers)]
        self.position = torch.tensor([options.context - 1])
        self.frequencies = (500000 ** -(torch.arange(0, HEAD_WIDTH, 2).float() / HEAD_WIDTH)).repeat(2)


class Side:
    """All blocks share one compiled function, and each has weights of its own in memory."""

    def __init__(self, blocks: list[nn.Module], head: nn.Module, backend: str, step: Step) -> None:
        self.blocks, self.head, self.step = blocks, head, step
        self.run_block = torch.compile(run_block, backend=backend, fullgraph=True, dynamic=False)
        self.graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            self.decode()
            with torch.cuda.graph(self.graph, stream=stream):
                self.logits, self.next_tokens = self.decode()

    def decode(self) -> tuple[Tensor, Tensor]:
        step = self.step
        x, angles = step.embedding(step.tokens), step.position * step.frequencies
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for block, cache in zip(self.blocks, step.caches, strict=True):
            x = self.run_block(block, x, *cache, step.position, cos, sin)
        logits = self.head(x)
        return logits, logits.argmax(-1)

    def milliseconds(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.graph.replay()
        start.record()
        for _ in range(REPLAYS):
            self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end) / REPLAYS)


def twins(plain: nn.Module, options: argparse.Namespace) -> tuple[nn.Module, nn.Module]:
    """The module in bf16 and quantised, with the same weights."""
    quantised = copy.deepcopy(plain)
    for name in kreg.torch.quantize(quantised, options.type, group=options.group).converted:
        layer = quantised.get_submodule(name)
        plain.get_submodule(name).weight.copy_(layer(torch.eye(layer.in_features)).t())  # quicker than `dequantize`
    return plain, quantised


def row(sequences: int, sides: list[Side], turns: int) -> str:
    samples = [[side.milliseconds() for side in sides] for _ in range(turns)]
    peer, *ours = map(statistics.median, zip(*samples, strict=True))
    expected = sides[0].logits.float()
    errors = ", ".join(f"{(side.logits - expected).norm() / expected.norm():.1e}" for side in sides[1:])
    return f"| {sequences} | {peer:.3g} | {' | '.join(f'{time:.3g} ({peer / time:.2f})' for time in ours)} | {errors} |"


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sequences", type=int, nargs="+", default=[1], help="a row for each (default: 1)")
    parser.add_argument("--context", type=int, default=1024, help="tokens in each cache (default: %(default)s)")
    parser.add_argument("--layers", type=int, default=32, help="(default: %(default)s)")
    parser.add_argument("--type", default="u4", help="of the codes (default: %(default)s)")
    parser.add_argument("--group", type=int, default=128, help="inputs that share a scale (default: %(default)s)")
    parser.add_argument("--turns", type=int, default=9, help="of each side (default: %(default)s)")
    parser.add_argument("--lock", type=Path, help="time only while no other process that names this file does")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    torch._dynamo.config.recompile_limit = 4 * len(options.sequences)

    titles = ["bf16 on Inductor", "bf16 on kreg", f"{options.type} but the output layer", f"all {options.type}"]
    print(f"| sequences | {' | '.join(f'{title}, ms' for title in titles)} | logits off the first's by |")
    print("|---" * (len(titles) + 2) + "|", flush=True)
    with torch.device("cuda"):
        plain, quantised = ([copy.deepcopy(each) for _ in range(options.layers)] for each in twins(Block(), options))
        head = nn.Sequential(nn.RMSNorm(WIDTH, 1e-5), nn.Linear(WIDTH, VOCABULARY, bias=False))
        head, quantised_head = twins(head, options)
    for sequences in options.sequences:
        with torch.device("cuda"):
            step = Step(sequences, options)
        sides = [Side(plain, head, backend, step) for backend in ("inductor", "kreg")]
        sides += [Side(quantised, each, "kreg", step) for each in (head, quantised_head)]
        with device_lock(options.lock, alone=True):
            print(row(sequences, sides, options.turns), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
