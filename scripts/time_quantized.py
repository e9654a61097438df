"""Times quantised weights on a GPU, and prints a Markdown table.

Each figure is the time with bf16 weights over that with quantised ones, as a geometric mean over four layers: those of
Llama-3-8B against cuBLAS, and the experts of Mixtral and Qwen3 against kreg's own.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gen.files import SOURCE_ROOT

LAYERS = SOURCE_ROOT / "configs/workloads/gemm_quantized.toml"
EXPERTS = SOURCE_ROOT / "configs/workloads/gemm_quantized_experts.toml"
PLAIN = "b_layout=col b_type=bf16 b_zero=0 scale_type=none group_size=auto"
TOKENS = (1, 16, 64, 256, 2048)
FEW_TOKENS = TOKENS[:2]
FORMATS = {
    "u4, groups of 128": ("", TOKENS),
    "the same on `mma.sync`": ("kernel=*_mma_*", TOKENS[:3]),
    "u4, groups of 128 with zeros and f16 scales (AWQ)": ("b_zero=0 group_offset=zero scale_type=f16", FEW_TOKENS),
    "u4, groups of 32": ("group_size=32", FEW_TOKENS),
    "MXFP4": ("b_type=e2m1 b_zero=0 scale_type=e8m0 group_size=32", FEW_TOKENS),
    "NVFP4": ("b_type=e2m1 b_zero=0 scale_type=e4m3 group_size=16", FEW_TOKENS),
    "NF4, groups of 64": ("b_type=nf4 b_zero=0 scale_type=f32 group_size=64", FEW_TOKENS),
    "s8, groups of 128": ("b_type=s8 b_zero=0", FEW_TOKENS),
    "e4m3, by channel": ("b_type=e4m3 b_zero=0 scale_type=f32 group_size=auto", FEW_TOKENS),
}

Result = dict[str, float]


@dataclass(frozen=True)
class Bench:
    program: str
    lock: Path

    def __call__(self, workload: Path, words: str) -> list[Result]:
        options = ["--json", "--seconds=0.01", "--timeout=0", f"--lock={self.lock}"]
        command = [self.program, "bench", str(workload), *words.split(), *options]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return [json.loads(line) for line in output.splitlines()]


def mean_us(results: list[Result], key: str = "us") -> float:
    return statistics.geometric_mean(result[key] for result in results)


def print_table(bench: Bench) -> None:
    first = next(iter(FORMATS))
    with ThreadPoolExecutor(12) as pool:
        runs = {
            (name, m): pool.submit(bench, LAYERS, f"m={m} {words}" + (" --vs=cublas" if name == first else ""))
            for name, (words, tokens) in FORMATS.items()
            for m in tokens
        }

        def cell(name: str, m: int) -> str:
            if (name, m) not in runs:
                return ""
            return f"{mean_us(runs[first, m].result(), 'peer_us') / mean_us(runs[name, m].result()):.2f}"

        print("| weights |", " | ".join(f"m = {m}" for m in TOKENS), "|")
        print("|---" * (1 + len(TOKENS)) + "|")
        for name in FORMATS:
            print(f"| {name} |", " | ".join(cell(name, m) for m in TOKENS), "|", flush=True)
    print(f"\nExperts in u4, for 32 tokens: {mean_us(bench(EXPERTS, PLAIN)) / mean_us(bench(EXPERTS, '')):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kreg", help="the program")
    parser.add_argument("--lock", type=Path, help="take turns on the GPU with the other processes that name this file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print_table(Bench(options.kreg, options.lock or Path(folder, "gpu.lock")))


if __name__ == "__main__":
    main()
