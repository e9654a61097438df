"""The commands behind the figures. Each leaves its standard output in a file of its name."""

import fnmatch
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from gen.files import SOURCE_ROOT

WORKLOADS = "configs/workloads"
LARGE, RESNET = f"{WORKLOADS}/gemm_large.toml", f"{WORKLOADS}/conv_resnet50.toml"
CUBE = "op=gemm m=4096 n=4096 k=4096"
BRIEFLY = "--seconds 0.01"

# Made in the results' folder. Blocks of 32 channels do not divide the stem's 3.
RANDOM, NO_STEM = "random.toml", "resnet50_no_stem.toml"

GEMM_TYPES = {
    "bf16": "type=bf16",
    "f16": "type=f16",
    "e4m3": "type=e4m3",
    "e4m3_fast": "type=e4m3 fast_accum=true",
    "tf32": "type=tf32",
    "s8": "type=s8",
}
SIMT_TYPES = ("f32", "f64", "cf32", "cf64")
CUBES = {
    # These two are close, so each runs until the card's power limit has set its clock.
    "bf16": "type=bf16 b_layout=col --seconds 1",
    "bf16_relu": "type=bf16 b_layout=col bias=bf16 activation=relu --seconds 1",
    "s8": "type=s8 b_layout=col",
    "s8_interleaved": "type=s8 a_layout=col32 b_layout=row32 out_layout=col32",
    "s4": "type=s4 b_layout=col",
    "s4_interleaved": "type=s4 a_layout=col64 b_layout=row64 out_layout=col64",
    "b1": "type=b1 b_layout=col",
}
CONVOLUTIONS = {
    "nhwc": RESNET,
    "nchw": f"{RESNET} layout=nchw",
    "n1": f"{RESNET} n=1 pass=fprop",
    "f32": f"{RESNET} type=f32 pass=fprop",
    "other": f"{WORKLOADS}/conv_other.toml",
}
QUANTISED = {
    f"{type}_{layout}": f"{NO_STEM} pass=fprop type={type} out_type={type} layout={layout}"
    for type, layouts in (("s8", ("nhwc", "nchw4", "nchw32", "nchw64")), ("s4", ("nhwc", "nchw64")), ("u4", ("nhwc",)))
    for layout in layouts
}
DEPTHWISE = {
    "f16": f"{WORKLOADS}/dwconv_large.toml",
    "bf16": f"{WORKLOADS}/dwconv_large.toml type=bf16",
    "nhwc": f"{WORKLOADS}/dwconv_large.toml layout=nhwc",
    "bf16_nhwc": f"{WORKLOADS}/dwconv_large.toml type=bf16 layout=nhwc",
    "f32": f"{WORKLOADS}/dwconv_large.toml type=f32",
    "n1": f"{WORKLOADS}/dwconv_large.toml n=1",
    "small": f"{WORKLOADS}/dwconv_small.toml",
}

_BENCH = {
    **{f"large_{name}": f"{LARGE} {words} --vs cublas" for name, words in GEMM_TYPES.items()},
    "decode": f"{WORKLOADS}/gemm_decode.toml --vs cublas",
    "awkward": f"{WORKLOADS}/gemm_awkward.toml --vs cublas",
    **{f"cube_{name}": f"{CUBE} {words}" for name, words in CUBES.items()},
    **{f"simt_{type}": f"{WORKLOADS}/gemm_simt.toml type={type} --vs cublas" for type in SIMT_TYPES},
    "mma": f"{LARGE} 'kernel=*_mma_*' --vs cublas",
    **{f"conv_{name}": f"{words} --vs cudnn {BRIEFLY}" for name, words in CONVOLUTIONS.items()},
    "conv_s8": f"{RESNET} pass=fprop type=s8 out_type=s8 {BRIEFLY}",
    **{f"quantised_{name}": f"{words} {BRIEFLY}" for name, words in QUANTISED.items()},
    **{f"depthwise_{name}": f"{words} --vs cudnn {BRIEFLY}" for name, words in DEPTHWISE.items()},
    "random_gemm": f"{RANDOM} --filter 'gemm*' --vs cublas {BRIEFLY}",
    "random_conv": f"{RANDOM} --filter 'conv*' --vs cudnn {BRIEFLY}",
    "random_candidates": f"{RANDOM} --all-kernels {BRIEFLY}",
    "collectives_registered": f"{WORKLOADS}/collectives.toml --seconds 0.03",
    "collectives_staged": f"{WORKLOADS}/collectives.toml --seconds 0.03 --transport staged",
    "host": "--latency op=gemm type=bf16 m=16,4096 n=4096 k=4096 b_layout=col --vs cublas",
}
_CPU = "python3 -m scripts.compare_cpu --seconds 0.1"

COMMANDS = {
    **{name: f"kreg bench --json {words}" for name, words in _BENCH.items()},
    **{
        f"pytorch_{name}": f"python3 -m scripts.time_pytorch {words}" + (" --search" if name == "small" else "")
        for name, words in DEPTHWISE.items()
    },
    "python_replknet": "python3 examples/replknet.py",
    "python_latency": "python3 tests/python/latency.py",
    "cpu_gemm": f"{_CPU} {WORKLOADS}/gemm_simt.toml type=f32,f64",
    **{
        f"cpu_{name}": f"{_CPU} {WORKLOADS}/{name}.toml type=f32 pass=fprop n=4"
        for name in ("conv_resnet50", "dwconv_small", "dwconv_large")
    },
    "size": "python3 -m gen report build-test",
}


def _make_workloads(folder: Path) -> None:
    generate = [sys.executable, "-m", "scripts.random_workload"]
    (folder / RANDOM).write_bytes(subprocess.run(generate, cwd=SOURCE_ROOT, capture_output=True, check=True).stdout)
    lines = (SOURCE_ROOT / RESNET).read_text(encoding="utf-8").splitlines(keepends=True)
    (folder / NO_STEM).write_text("".join(line for line in lines if '"stem"' not in line), encoding="utf-8")


def measure(folder: Path, globs: Sequence[str]) -> list[str]:
    """Runs the commands whose names match, and returns those that failed. Their earlier results stay."""
    for glob in globs:
        if not fnmatch.filter(COMMANDS, glob):
            sys.exit(f"{glob} matches no measurement; they are {' '.join(COMMANDS)}")
    folder.mkdir(parents=True, exist_ok=True)
    _make_workloads(folder)

    failed = []
    for name in dict.fromkeys(name for glob in globs for name in fnmatch.filter(COMMANDS, glob)):
        words = [str(folder / word) if word in (RANDOM, NO_STEM) else word for word in shlex.split(COMMANDS[name])]
        started = time.monotonic()
        try:
            done = subprocess.run(words, cwd=SOURCE_ROOT, stdout=subprocess.PIPE, check=False)
        except OSError as error:
            sys.exit(f"cannot run {words[0]}: {error.strerror}")
        (folder / (name if done.returncode == 0 else f"{name}.failed")).write_bytes(done.stdout)
        print(f"{name}: {'done' if done.returncode == 0 else 'FAILED'}, {time.monotonic() - started:.0f} s", flush=True)
        if done.returncode != 0:
            failed.append(name)
    return failed
