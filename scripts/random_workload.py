"""Prints a workload of seeded random products and convolutions, of the sizes that networks have.

    python3 -m scripts.random_workload > random.toml
    kreg bench random.toml --all-kernels --filter 'gemm*' --vs cublas

With --everyday it draws what applications ask for beside a network's main layers, where a slow kernel may hide:
odd sizes, tiny batches, audio and video, groups, PyTorch's default type and layout, and caps on the workspace.

No cost model was fitted to the default seed's problems.
"""

import argparse
import itertools
import json
import math
import random
from collections import Counter
from collections.abc import Callable
from typing import Any

Problem = dict[str, Any]
Kind = Callable[[random.Random], Problem | None]

FEWEST_OPERATIONS = 1e8
MOST_OPERATIONS = 2e11
FEWEST_ELEMENTS = 1 << 17
MOST_ELEMENTS = 1 << 25
EIGHT_BIT_TYPES = ("s8", "e4m3")
QUANTIZED_FORMATS: tuple[Problem, ...] = (
    *[{"b_type": "u4", "b_zero": 8, "scale_type": "bf16", "group_size": 128}] * 4,
    {"b_type": "u4", "group_offset": "zero", "scale_type": "f16", "group_size": 128},
    {"b_type": "u4", "group_offset": "min", "scale_type": "f32", "group_size": 32},
    {"b_type": "e2m1", "scale_type": "e8m0", "group_size": 32},
    {"b_type": "nf4", "scale_type": "f32", "group_size": 64},
    {"b_type": "s8", "scale_type": "bf16", "group_size": 128},
    {"b_type": "e4m3", "scale_type": "f32"},
)


def log_uniform(dice: random.Random, low: int, high: int, multiple: int = 1) -> int:
    return max(1, round(math.exp(dice.uniform(math.log(low), math.log(high))) / multiple)) * multiple


def is_realistic(operations: int, *tensors: int) -> bool:
    return FEWEST_OPERATIONS <= operations <= MOST_OPERATIONS and max(tensors) <= MOST_ELEMENTS


def gemm(dice: random.Random) -> Problem | None:
    """A linear layer's three passes over any number of tokens, or a batch of smaller products."""
    batch = dice.choice([1, 1, 1, 1, log_uniform(dice, 2, 128)])
    tokens = log_uniform(dice, 8, 16384, 8)
    inputs, outputs = (log_uniform(dice, 256 if batch == 1 else 64, 16384, 64) for _ in range(2))
    m, n, k, a_layout, b_layout = dice.choice(
        [
            (tokens, outputs, inputs, "row", "col"),
            (tokens, outputs, inputs, "row", "col"),
            (tokens, inputs, outputs, "row", "row"),
            (outputs, inputs, tokens, "col", "row"),
        ]
    )
    if not is_realistic(2 * batch * m * n * k, batch * m * n, batch * m * k, batch * n * k):
        return None
    layouts: Problem = {"a_layout": a_layout, "b_layout": b_layout}
    return {"op": "gemm", "type": dice.choice(["bf16", "f16"]), "m": m, "n": n, "k": k, "batch": batch} | layouts


def conv(dice: random.Random) -> Problem | None:
    n = log_uniform(dice, 1, 128)
    c, k = (log_uniform(dice, 32, 1024, 32) for _ in range(2))
    height = log_uniform(dice, 7, 160)
    width = dice.choice([height, height, round(height * 4 / 3)])
    taps, stride = dice.choice([1, 1, 3, 3, 3, 5]), dice.choice([1, 1, 1, 2])
    windows = n * -(-height // stride) * -(-width // stride)
    if not is_realistic(2 * windows * c * k * taps**2, n * c * height * width, windows * k):
        return None
    shape: Problem = {"n": n, "c": c, "k": k, "size": [height, width], "filter": taps, "stride": stride}
    which = dice.choice(["fprop", "fprop", "dgrad", "wgrad"])
    return {"op": "conv", "type": "f16", "layout": "nhwc", "pass": which, "pad": taps // 2} | shape


def layer(dice: random.Random) -> Problem | None:
    """A product or a forward convolution with a fused epilogue."""
    problem = dice.choice([gemm, gemm, conv])(dice)
    if problem is None or problem.get("pass", "fprop") != "fprop":
        return None
    epilogues: list[Problem] = [
        {"bias": problem["type"], "activation": "relu"},
        {"bias": problem["type"], "activation": dice.choice(["gelu", "gelu_tanh", "silu"])},
        {"bias": problem["type"], "beta": 1},
        {"out_type": "f32", "beta": dice.choice([0, 1])},
    ]
    return problem | dice.choice(epilogues)


def typed(dice: random.Random) -> Problem | None:
    """A product in another type, which now and then has a single row."""
    problem = gemm(dice)
    types: list[Problem] = [{"type": "s8"}, {"type": "e4m3", "out_type": "bf16"}, {"type": "tf32"}, {"type": "f32"}]
    return problem and problem | dice.choice(types) | dice.choice([{}, {}, {}, {"m": 1}])


def quantized(dice: random.Random) -> Problem | None:
    """A language model's layer with quantised weights, or its experts."""
    n, k = log_uniform(dice, 1024, 32768, 256), log_uniform(dice, 768, 16384, 256)
    m, batch = log_uniform(dice, 1, dice.choice([64, 2048])), dice.choice([1, 1, 1, log_uniform(dice, 8, 64)])
    if not 1 << 21 <= batch * n * k <= 1 << 28 or 2 * m * n * k > MOST_OPERATIONS / 2:
        return None
    shape: Problem = {"op": "gemm", "type": dice.choice(["bf16", "bf16", "f16"]), "m": m, "n": n, "k": k}
    if batch > 1:
        shape |= {"ragged": "m", "batch": batch, "m": 4 * m, "a_rows": dice.choice([0, m])}
    return shape | {"b_layout": "tiled"} | dice.choice(QUANTIZED_FORMATS)


def special(dice: random.Random) -> Problem | None:
    """A language model's grouped, gated or block-scaled product."""
    kinds: list[Problem] = [
        {"ragged": "m", "batch": log_uniform(dice, 4, 64)},
        {"gate": "halves", "activation": "silu"},
        {"type": "e4m3", "out_type": "bf16", "scale_type": "f32", "group_columns": 128},
    ]
    kind = dice.choice(kinds)
    m, n, k = log_uniform(dice, 1, 8192), log_uniform(dice, 512, 16384, 128), log_uniform(dice, 512, 16384, 128)
    if 2 * m * n * k > MOST_OPERATIONS or max(kind.get("batch", 1) * n * k // 2, m * n, m * k) > MOST_ELEMENTS:
        return None
    return {"op": "gemm", "type": "bf16", "m": m, "n": n, "k": k, "b_layout": "col"} | kind


def narrow(dice: random.Random) -> Problem | None:
    """The first layers of an image network."""
    n, side = log_uniform(dice, 1, 64), log_uniform(dice, 56, 320, 8)
    c, k, taps = dice.choice([3, 3, 8, 16, 32]), dice.choice([16, 32, 64]), dice.choice([3, 3, 5, 7])
    stride = dice.choice([1, 2])
    windows = n * (side // stride) ** 2
    if not is_realistic(2 * windows * c * k * taps**2, n * c * side**2, windows * k):
        return None
    shape: Problem = {"n": n, "c": c, "k": k, "size": [side, side], "filter": taps, "stride": stride}
    return {"op": "conv", "type": "f16", "layout": "nhwc", "pad": taps // 2} | shape


def depthwise(dice: random.Random) -> Problem | None:
    n, c, side = log_uniform(dice, 1, 128), log_uniform(dice, 32, 1024, 8), log_uniform(dice, 7, 112)
    taps = dice.choice([3, 3, 5, 7, 13, 31])
    if not is_realistic(20 * n * c * side**2 * taps**2, n * c * side**2):
        return None
    shape: Problem = {"n": n, "c": c, "size": [side, side], "filter": taps, "pad": taps // 2}
    stored: Problem = {"type": dice.choice(["f16", "f16", "f32"]), "layout": dice.choice(["nchw", "nhwc"])}
    return {"op": "dwconv", "pass": dice.choice(["fprop", "dgrad", "wgrad"])} | stored | shape


def sized(dice: random.Random, m: int, n: int, k: int, batch: int = 1) -> Problem | None:
    """A product in any layouts, which takes more than a launch does."""
    tensors = batch * m * n, batch * m * k, batch * n * k
    if 2 * batch * m * n * k > MOST_OPERATIONS or not FEWEST_ELEMENTS <= max(tensors) <= MOST_ELEMENTS:
        return None
    a_layout, b_layout = dice.choice([("row", "col"), ("row", "row"), ("col", "row")] * 2 + [("col", "col")])
    return {"op": "gemm", "m": m, "n": n, "k": k, "batch": batch, "a_layout": a_layout, "b_layout": b_layout}


def tiny(dice: random.Random) -> Problem | None:
    m, n, k = (log_uniform(dice, 2, 40) for _ in range(3))
    if dice.random() < 0.5:
        n = k = m
    problem = sized(dice, m, n, k, log_uniform(dice, 1000, 500000))
    return problem and problem | {"type": dice.choice(["f32", "f32", "f64", "f16", "bf16"])}


def skinny(dice: random.Random) -> Problem | None:
    """A few rows or a few columns."""
    few, many = log_uniform(dice, 2, 32), log_uniform(dice, 512, 100000, 8)
    m, n = dice.choice([(few, many), (few, many), (many, few)])
    problem = sized(dice, m, n, log_uniform(dice, 32, 8192, 8))
    return problem and problem | {"type": dice.choice(["f32", "f32", "tf32", "f64", "f16"])}


def deep(dice: random.Random) -> Problem | None:
    """A small output with a long k, as of a Gram matrix."""
    m, n = (log_uniform(dice, 8, 256, 4) for _ in range(2))
    problem = sized(dice, m, n, log_uniform(dice, 8192, 1000000, 8))
    return problem and problem | {"type": dice.choice(["f32", "tf32", "f64", "bf16"])}


def odd(dice: random.Random) -> Problem | None:
    """Sizes that leave the lines misaligned."""
    m, n, k = (log_uniform(dice, 32, 8192) for _ in range(3))
    problem = sized(dice, m, n, k, dice.choice([1, 1, log_uniform(dice, 2, 64)]))
    return problem and problem | {"type": dice.choice(["f16", "bf16", "tf32"])}


def attention(dice: random.Random) -> Problem | None:
    keys, width, heads = log_uniform(dice, 50, 8192), dice.choice([32, 64, 80, 128]), log_uniform(dice, 4, 256, 4)
    queries = dice.choice([keys, keys, log_uniform(dice, 1, 16)])
    n, k, b_layout = dice.choice([(keys, width, "col"), (width, keys, "row")])
    problem = sized(dice, queries, n, k, heads)
    return problem and problem | {"type": dice.choice(["f16", "bf16", "tf32"]), "a_layout": "row", "b_layout": b_layout}


def linear(dice: random.Random) -> Problem | None:
    """A layer in any type. In 8 bits it is a forward pass, with k contiguous."""
    problem = gemm(dice)
    kind = dice.choice(["tf32", "tf32", "f32", "f64", "f16", "bf16", "s8", "e4m3"])
    if problem is None or (kind in EIGHT_BIT_TYPES and problem["b_layout"] != "col"):
        return None
    return problem | {"type": kind}


def windowed(dice: random.Random, shape: Problem, size: list[int], taps: int, stride: int = 1) -> Problem | None:
    """Any pass of a convolution or a depthwise one, padded to keep its size unless its windows do not overlap."""
    n, c = log_uniform(dice, 1, 128), int(shape["c"])
    k, groups = shape.get("k", c), shape.get("groups", 1 if "k" in shape else c)
    reach = (taps - 1) * shape.get("dilation", 1)
    windows = n * math.prod(-(-side // stride) for side in size)
    operations = 2 * windows * c * k // groups * taps ** len(size)
    tensors = n * c * math.prod(size), windows * k
    if min(size) <= reach or operations > MOST_OPERATIONS or not FEWEST_ELEMENTS <= max(tensors) <= MOST_ELEMENTS:
        return None
    kinds = [("f16", "nhwc"), ("bf16", "nhwc"), ("f16", "nchw"), ("tf32" if "k" in shape else "f32", "nchw")]
    stored = dict(zip(("type", "layout"), dice.choice(kinds), strict=True))
    window: Problem = {"size": size, "filter": taps, "stride": stride, "pad": 0 if stride >= taps else reach // 2}
    which = dice.choice(["fprop", "dgrad", "wgrad"])
    return {"op": "conv" if "k" in shape else "dwconv", "pass": which, "n": n} | stored | window | shape


def image(dice: random.Random, low: int = 7, high: int = 128) -> list[int]:
    return [log_uniform(dice, low, high)] * 2


def channels(dice: random.Random, low: int, high: int) -> Problem:
    return {"c": log_uniform(dice, low, high, 8), "k": log_uniform(dice, low, high, 8)}


def block(dice: random.Random) -> Problem | None:
    """A layer of a residual or a segmentation network."""
    taps, stride, dilation = dice.choice([(1, 1, 1), (1, 2, 1), (3, 1, 1), (3, 2, 1), (3, 1, dice.choice([2, 6, 12]))])
    return windowed(dice, channels(dice, 32, 1024) | {"dilation": dilation}, image(dice), taps, stride)


def pointwise(dice: random.Random) -> Problem | None:
    return windowed(dice, channels(dice, 16, 144), image(dice, 14), 1)


def grouped(dice: random.Random) -> Problem | None:
    groups, width = log_uniform(dice, 4, 256, 4), dice.choice([2, 4, 8, 16])
    shape: Problem = {"c": groups * width, "k": groups * width, "groups": groups}
    return windowed(dice, shape, image(dice), 3, dice.choice([1, 1, 2]))


def strided(dice: random.Random) -> Problem | None:
    """Patches, and as dgrad upsampling or an inverse STFT."""
    stride = dice.choice([2, 4, 8, 16])
    shape: Problem = {"c": dice.choice([1, 3, 3, 64]), "k": log_uniform(dice, 32, 1024, 8)}
    if dice.random() < 0.5:
        return windowed(dice, shape, [log_uniform(dice, 64, 512, stride)] * 2, stride * dice.choice([1, 1, 2]), stride)
    stride *= dice.choice([1, 8])
    return windowed(dice, shape, [log_uniform(dice, 4096, 100000, stride)], stride * dice.choice([2, 4]), stride)


def audio(dice: random.Random) -> Problem | None:
    shape = channels(dice, 32, 768) | {"dilation": dice.choice([1, 1, 3, 5])}
    return windowed(dice, shape, [log_uniform(dice, 200, 32768)], dice.choice([3, 7, 11]))


def volume(dice: random.Random) -> Problem | None:
    return windowed(dice, channels(dice, 16, 256), [log_uniform(dice, 4, 64), *image(dice, 7, 64)], 3)


def mobile(dice: random.Random) -> Problem | None:
    """A small depthwise filter: plain, strided or dilated."""
    stride, dilation = dice.choice([(1, 1), (2, 1), (1, dice.choice([2, 4]))])
    shape: Problem = {"c": log_uniform(dice, 32, 1024, 8), "dilation": dilation}
    return windowed(dice, shape, image(dice), dice.choice([3, 3, 5, 7]), stride)


def sequence(dice: random.Random) -> Problem | None:
    """A depthwise filter along time. The short ones are causal."""
    taps = dice.choice([2, 3, 4, 4, 15, 31])
    causal: Problem = {"pad": taps - 1, "pad_end": 0} if taps <= 4 else {}
    return windowed(dice, {"c": log_uniform(dice, 256, 4096, 64)} | causal, [log_uniform(dice, 100, 8192)], taps)


def video(dice: random.Random) -> Problem | None:
    return windowed(dice, {"c": log_uniform(dice, 24, 512, 8)}, [log_uniform(dice, 4, 32), *image(dice, 7, 56)], 3)


def with_options(problem: Problem, dice: random.Random) -> Problem:
    """Now and then with a fused epilogue, and with as little workspace as cuBLAS's users give."""
    if problem.get("pass", "fprop") == "fprop" and problem["type"] not in EIGHT_BIT_TYPES and dice.random() < 0.3:
        bias: Problem = {"bias": "f32" if problem["type"] == "tf32" else problem["type"]}
        epilogues: list[Problem] = [bias, bias | {"activation": "relu"}, {"beta": 1}]
        if problem["op"] == "gemm" and problem["type"] in ("f16", "bf16"):
            epilogues += [bias | {"activation": "gelu_tanh"}, {"out_type": "f32"}]
        problem |= dice.choice(epilogues)
    if dice.random() < 0.25:
        problem["max_workspace"] = dice.choice([1, 4, 32] if problem["op"] == "gemm" else [32]) << 20
    return problem


EVERYDAY_KINDS: dict[str, tuple[Kind, ...]] = {
    "gemm": (tiny, skinny, deep, odd, attention, linear),
    "conv": (block, pointwise, grouped, strided, audio, volume),
    "dwconv": (mobile, sequence, video),
}
PLAIN_KINDS = (gemm, conv)
WIDE_KINDS = (gemm, conv, layer, depthwise, layer, gemm, conv, typed, layer, narrow)
# What costs are fitted to. The everyday kinds among them come with their options.
MIXED_KINDS = (
    *(
        kind
        for everyday in itertools.zip_longest(*EVERYDAY_KINDS.values(), fillvalue=depthwise)
        for kind in (*PLAIN_KINDS, *everyday, layer)
    ),
    *(typed, narrow, quantized, special, quantized, special),
)


def draw(kind: Kind, dice: random.Random) -> Problem:
    while (problem := kind(dice)) is None:
        pass
    return problem


def as_table(keys: Problem) -> str:
    return "  { " + ", ".join(f"{key} = {json.dumps(value)}" for key, value in keys.items()) + " },"


def as_literal(keys: Problem) -> str:
    words = (f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}" for key, value in keys.items())
    return json.dumps(" ".join(words)) + ","


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="(default: %(default)s)")
    parser.add_argument("--count", type=int, default=200, help="(default: %(default)s)")
    parser.add_argument("--wide", action="store_true", help="add epilogues, types, narrow and depthwise convolutions")
    parser.add_argument("--everyday", nargs="+", choices=EVERYDAY_KINDS, help="draw everyday kinds of these operations")
    parser.add_argument("--mixed", action="store_true", help="draw every kind, as `kreg calibrate` measures them")
    parser.add_argument("--literals", action="store_true", help="print each problem's words as a C string instead")
    options = parser.parse_args()

    dice = random.Random(options.seed)
    everyday = tuple(kind for op in options.everyday or EVERYDAY_KINDS for kind in EVERYDAY_KINDS[op])
    kinds: tuple[Kind, ...] = WIDE_KINDS if options.wide else PLAIN_KINDS
    if options.everyday or options.mixed:
        kinds = MIXED_KINDS if options.mixed else everyday
    drawn: Counter[object] = Counter()
    rows = []
    for kind in itertools.islice(itertools.cycle(kinds), options.count):
        keys = {"name": f"{kind.__name__}_{drawn[kind]}"} | draw(kind, dice)
        rows.append(with_options(keys, dice) if kind in everyday else keys)
        drawn[kind] += 1
    lines = map(as_literal, rows) if options.literals else ["problem = [", *map(as_table, rows), "]"]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
