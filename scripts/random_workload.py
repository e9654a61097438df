"""Prints a workload of seeded random products and convolutions, of the sizes that networks have.

    python3 -m scripts.random_workload > random.toml
    kreg bench random.toml --all-kernels --filter 'gemm*' --vs cublas

No cost model was fitted to the default seed's problems.
"""

import argparse
import itertools
import json
import math
import random
from collections import Counter
from collections.abc import Callable

Problem = dict[str, object]

FEWEST_OPERATIONS = 1e8
MOST_OPERATIONS = 2e11
MOST_ELEMENTS = 1 << 25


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


PLAIN_KINDS = (gemm, conv)
WIDE_KINDS = (gemm, conv, layer, depthwise, layer, gemm, conv, typed, layer, narrow)


def draw(kind: Callable[[random.Random], Problem | None], dice: random.Random) -> Problem:
    while (problem := kind(dice)) is None:
        pass
    return problem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="(default: %(default)s)")
    parser.add_argument("--count", type=int, default=200, help="(default: %(default)s)")
    parser.add_argument("--wide", action="store_true", help="add epilogues, types, narrow and depthwise convolutions")
    options = parser.parse_args()

    dice = random.Random(options.seed)
    print("problem = [")
    kinds = WIDE_KINDS if options.wide else PLAIN_KINDS
    drawn: Counter[object] = Counter()
    for kind in itertools.islice(itertools.cycle(kinds), options.count):
        keys = {"name": f"{kind.__name__}_{drawn[kind]}"} | draw(kind, dice)
        drawn[kind] += 1
        print("  {", ", ".join(f"{key} = {json.dumps(value)}" for key, value in keys.items()), "},")
    print("]")


if __name__ == "__main__":
    main()
