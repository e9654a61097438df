"""Prints a workload of seeded random products and convolutions, of the sizes that networks have.

    python3 -m scripts.random_workload > random.toml
    kreg bench random.toml --all-kernels --filter 'gemm*' --vs cublas

No cost model was fitted to the default seed's problems.
"""

import argparse
import json
import math
import random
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


def draw(kind: Callable[[random.Random], Problem | None], dice: random.Random) -> Problem:
    while (problem := kind(dice)) is None:
        pass
    return problem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="(default: %(default)s)")
    parser.add_argument("--count", type=int, default=200, help="half of each kind (default: %(default)s)")
    options = parser.parse_args()

    dice = random.Random(options.seed)
    print("problem = [")
    for index in range(options.count):
        kind = (gemm, conv)[index % 2]
        keys = {"name": f"{kind.__name__}_{index // 2}"} | draw(kind, dice)
        print("  {", ", ".join(f"{key} = {json.dumps(value)}" for key, value in keys.items()), "},")
    print("]")


if __name__ == "__main__":
    main()
