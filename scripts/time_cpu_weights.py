"""Prints a Markdown table of Llama-3-8B's layers at m = 1 on the CPU, with f32 weights and with 4-bit ones."""

import argparse
import json
import statistics
import subprocess

from gen.files import SOURCE_ROOT

WORKLOAD = SOURCE_ROOT / "configs/workloads/gemm_quantized.toml"
PLAIN_WEIGHTS = ("b_layout=col", "b_type=f32", "b_zero=0", "scale_type=none", "group_size=auto")


def bench(program: str, *words: str) -> dict[str, float]:
    command = [program, "bench", str(WORKLOAD), "m=1", "type=f32", *words, "--device=cpu", "--seconds=0.5", "--json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {row["name"]: row["us"] for row in map(json.loads, output.splitlines())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kreg", help="the program")
    program = parser.parse_args().kreg
    plain, quantized = bench(program, *PLAIN_WEIGHTS), bench(program)
    ratios = {name: plain[name] / quantized[name] for name in plain}
    print("| layer | f32, µs | u4, µs | ratio |\n|---|---|---|---|")
    for name, ratio in ratios.items():
        print(f"| {name} | {plain[name]:.0f} | {quantized[name]:.0f} | {ratio:.2f} |")
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios.values()):.2f} |")


if __name__ == "__main__":
    main()
