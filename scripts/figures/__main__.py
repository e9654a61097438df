"""Remakes the figures of docs/performance.md.

    python3 -m scripts.figures measure FOLDER [GLOB...]
    python3 -m scripts.figures write FOLDER

`measure` needs `kreg` in PATH, and its Python package and PyTorch importable. `write` replaces each table whose
measurements are all in the folder, and the chart, so the folder may be filled on several machines.
"""

import argparse
import sys
from pathlib import Path

from gen.files import SOURCE_ROOT
from scripts.figures.measurements import measure
from scripts.figures.page import write


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("measure", "write"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("globs", nargs="*", default=["*"], help="the names of the measurements (default: all)")
    options = parser.parse_args()
    if options.action == "measure":
        return 1 if measure(options.folder.resolve(), options.globs) else 0
    for left in write(options.folder, SOURCE_ROOT / "docs/performance.md"):
        print(f"left as it stood, {left}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
