"""Picks the few kernels that the partial builds of .ci/run compile."""

import argparse
import json
import math
import re
from collections.abc import Sequence

from gen.archs import DEFAULT_ARCH
from gen.files import SOURCE_ROOT
from gen.rows import Kernel, Plugin, read_plugin

# Only a kernel with a tile of many rows, columns and steps is built on one of the mainloops.
MAINLOOP_AND_TYPE = re.compile(r"_sm\d+_((?:simt|mma|wgmma)_[a-z0-9]+)_.*\d\dx\d+x\d")


def read_families() -> list[Plugin]:
    plugins = map(read_plugin, sorted((SOURCE_ROOT / "configs/plugins").glob("*.toml")))
    return [plugin for plugin in plugins if plugin.trim and plugin.kernels]


def by_cost(families: Sequence[Plugin], arch: int) -> list[Kernel]:
    """The smallest tiles compile fastest."""
    kernels = [kernel for family in families for kernel in family.kernels if kernel.serves and arch in kernel.archs]
    return sorted(kernels, key=lambda kernel: math.prod(filter(None, kernel.tile)))


def cover_mainloops(families: Sequence[Plugin], arch: int) -> list[str]:
    """One kernel of each kernel template, and of each mainloop and type."""
    uncovered = {
        kernel.name: {kernel.form.kernel, *MAINLOOP_AND_TYPE.findall(kernel.name)} for kernel in by_cost(families, arch)
    }
    names = []
    while any(uncovered.values()):
        names.append(max(uncovered, key=lambda name: len(uncovered[name])))
        uncovered = {name: traits - uncovered[names[-1]] for name, traits in uncovered.items()}
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--each-family", action="store_true", help="print each family and one of its kernels")
    choice.add_argument("--mainloops", type=int, nargs="+", metavar="ARCH", help="print a kernel set")
    args = parser.parse_args()
    families = read_families()
    if args.each_family:
        for family in families:
            print(family.name, by_cost([family], DEFAULT_ARCH)[0].name)
    else:
        print("version = 1")
        for arch in args.mainloops:
            print(f"kernels.sm_{arch} = {json.dumps(cover_mainloops(families, arch))}")


if __name__ == "__main__":
    main()
