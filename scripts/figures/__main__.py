"""Remakes the figures of docs/performance.md.

    python3 -m scripts.figures measure FOLDER [GLOB...]
    python3 -m scripts.figures write FOLDER

`measure` needs `kreg` in PATH, and its Python package and PyTorch importable. It skips what the folder already has, so
running it again goes on where it stopped; delete a result to measure it anew. `write` replaces each table whose
measurements are all in the folder, so the folder may be filled on several machines. The chart needs matplotlib.
"""

import argparse
import fnmatch
import math
import os
import sys
from pathlib import Path

from gen.files import SOURCE_ROOT
from scripts.figures.measurements import MEASUREMENTS, Needs
from scripts.figures.page import write
from scripts.figures.runner import Runner, make_workloads


def measure(options: argparse.Namespace) -> int:
    for glob in options.globs:
        if not fnmatch.filter(MEASUREMENTS, glob):
            sys.exit(f"{glob} matches no measurement; they are {' '.join(MEASUREMENTS)}")
    chosen = {name: MEASUREMENTS[name] for glob in options.globs for name in fnmatch.filter(MEASUREMENTS, glob)}
    if options.gpu_only:
        chosen = {name: measurement for name, measurement in chosen.items() if measurement.needs is not Needs.CPU}
    folder = options.folder.resolve()
    runner = Runner(folder, options.jobs, options.timeout, options.budget)
    make_workloads(folder)
    if lacking := runner.run(chosen):
        print("still to measure:", *lacking)
    return 1 if lacking else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("measure", "write"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("globs", nargs="*", default=["*"], help="the names of the measurements (default: all)")
    parser.add_argument("--gpu-only", action="store_true", help="leave out the CPU's measurements and the sizes")
    jobs = min(max(1, 3 * len(os.sched_getaffinity(0)) // 4), 12)
    parser.add_argument(
        "--jobs",
        type=int,
        default=jobs,
        help="processes at once, with some 5 GB of the GPU each (default: %(default)s)",
    )
    parser.add_argument("--timeout", type=float, default=300, help="seconds for a process (default: %(default)s)")
    parser.add_argument("--budget", type=float, default=math.inf, help="seconds for everything (default: no limit)")
    options = parser.parse_intermixed_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if options.action == "measure":
        return measure(options)
    for left in write(options.folder, SOURCE_ROOT / "docs/performance.md"):
        print(f"left as it stood, {left}")
    if missing := [name for name in MEASUREMENTS if not (options.folder / name).exists()]:
        print("not in the folder:", *missing)
    return 0


if __name__ == "__main__":
    sys.exit(main())
