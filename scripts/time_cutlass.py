"""Times the kernels that older GPUs get, on a Hopper and under those GPUs' limits, and prints the table in Markdown.

    pip install nvidia-cutlass
    meson setup build-80on90 -Dcuda_archs=80on90 && ninja -C build-80on90
    python3 -m scripts.time_cutlass build-80on90/plugins --kreg build/tools/kreg

Large products and convolutions meet CUTLASS's sm80 kernels, which the first run compiles into a plugin. Decode meets
the Hopper kernels of the program's own build. A cell is the geometric mean of the peer's time over kreg's, with the
worst row in brackets.
"""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gen.files import SOURCE_ROOT

# The GeForce cards have one limit on shared memory and one rate for these types, and so one choice on a given GPU.
ARCHS = {"sm_80": "sm_80", "sm_86": "sm_86, sm_89, sm_120"}
MANIFEST = (
    'name = "cutlass"\nabi = 1\nlibrary = "libcutlass.so"\noperations = ["gemm", "conv"]\non_request = ["cuda"]\n'
)
# CUTLASS's kernels cannot load the stem's three channels.
AGAINST_CUTLASS = {
    "`gemm_large`, f16": "gemm_large.toml type=f16",
    "`gemm_large`, bf16": "gemm_large.toml type=bf16",
    "`conv_resnet50` fprop, no stem": "conv_resnet50.toml pass=fprop --filter s[1-4]_*",
}
DECODE = "gemm_decode.toml --filter *_m1 --filter *_m16"

Rows = list[dict[str, Any]]


def compile_peer(folder: Path) -> None:
    package = importlib.util.find_spec("cutlass_library")
    if package is None or package.origin is None:
        sys.exit("CUTLASS's headers are missing: pip install nvidia-cutlass")
    includes = [Path(package.origin).parent / "source/include", SOURCE_ROOT / "core/include"]
    flags = ["-std=c++20", "-O3", "-DNDEBUG", "-gencode=arch=compute_90,code=sm_90", "--expt-relaxed-constexpr"]
    flags += ["-shared", "-Xcompiler=-fPIC", *(f"-I{include}" for include in includes)]
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["nvcc", *flags, Path(__file__).with_suffix(".cu"), "-o", folder / "libcutlass.so"], check=True)
    (folder / "cutlass.toml").write_text(MANIFEST, encoding="utf-8")


def bench(options: argparse.Namespace, workload: str, *more: str) -> Rows:
    file, *words = workload.split()
    command = [options.kreg, "bench", SOURCE_ROOT / "configs/workloads" / file, *words, *more, "--json", "--timeout=0"]
    command += [f"--lock={options.lock}", f"--seconds={options.seconds}"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return [json.loads(line) for line in lines]


def summary(rows: Rows, peer_times: list[float]) -> str:
    ratios = [peer_us / row["us"] for row, peer_us in zip(rows, peer_times, strict=True)]
    return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})"


def print_table(options: argparse.Namespace) -> None:
    def portable(arch: str, workload: str, *more: str) -> Rows:
        return bench(options, workload, f"--device=cuda:0@{arch}", f"--path={options.plugins}", *more)

    with ThreadPoolExecutor(len(ARCHS) * (len(AGAINST_CUTLASS) + 1) + 1) as pool:
        peer = ("--vs=cutlass", f"--path={options.peer}")
        large = {t: [pool.submit(portable, arch, w, *peer) for arch in ARCHS] for t, w in AGAINST_CUTLASS.items()}
        decode = [pool.submit(portable, arch, DECODE) for arch in ARCHS]
        hopper = pool.submit(bench, options, DECODE)

        print(f"| workload | peer | {' | '.join(ARCHS.values())} |\n|---|---|{'---|' * len(ARCHS)}")
        for title, results in large.items():
            cells = [summary(each.result(), [row["peer_us"] for row in each.result()]) for each in results]
            print(f"| {title} | CUTLASS | {' | '.join(cells)} |", flush=True)
        cells = [summary(each.result(), [row["us"] for row in hopper.result()]) for each in decode]
        print(f"| `gemm_decode`, m = 1 and 16 | kreg on sm_90 | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plugins", type=Path, help="the plugins' folder of a build for 80on90")
    parser.add_argument("--kreg", default="kreg", help="the program of a build for sm_90 (default: %(default)s)")
    parser.add_argument("--peer", type=Path, default=SOURCE_ROOT / "build-cutlass", help="keeps CUTLASS's plugin")
    parser.add_argument("--seconds", type=float, default=0.02, help="for each problem (default: %(default)s)")
    parser.add_argument("--lock", type=Path, help="take turns on the device with the processes that name this file")
    options = parser.parse_args()
    if not (options.peer / "cutlass.toml").exists():
        compile_peer(options.peer)
    with tempfile.NamedTemporaryFile() as own_lock:
        options.lock = options.lock or own_lock.name
        print_table(options)


if __name__ == "__main__":
    main()
