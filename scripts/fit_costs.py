"""Fits the constants in configs/costs to measured times, starting from their guesses. See docs/costs.md.

    python3 -m scripts.fit_costs build/tools/kreg [TIMES...] [--write]

Without --write, the exit code is 1 if a constant differs from what the fit gives.
"""

import argparse
import fnmatch
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gen.costs import Cost, read_costs
from gen.files import SOURCE_ROOT, GenError, read_toml

TIMES = SOURCE_ROOT / "configs/times"


def costs_text(program: Path, device: Mapping[str, Any], values: Mapping[str, float]) -> str:
    """A file of costs, as `kreg calibrate` writes one."""
    release = subprocess.run([program, "--version"], stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1]
    tables = {"[[device]]": {**device, "release": release}, "[device.costs]": values}
    return "".join(
        header + "\n" + "".join(f"{json.dumps(key)} = {json.dumps(value)}\n" for key, value in table.items())
        for header, table in tables.items()
    )


def fit(program: Path, times: list[Path], costs: list[Cost], free: list[Cost]) -> dict[str, float]:
    starts = {cost.key: cost.guess if cost in free else cost.value for cost in costs if not cost.fixed}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "costs.toml"
        path.write_text(costs_text(program, read_toml(times[0]).table("measured_on").items, starts))
        only = ",".join(cost.key for cost in free)
        subprocess.run(
            [program, "calibrate", "--from", *times, "--only", only, "--costs", path, "-o", path], check=True
        )
        fitted = read_toml(path).table_list("device")[0].table("costs").items
    return {key: float(str(value)) for key, value in fitted.items()}


def write_value(folder: Path, cost: Cost, value: float) -> None:
    """Changes the numbers alone, so that comments stay. A constant's first value stays as its guess."""
    path = folder / f"{cost.model}.toml"
    pattern = rf"^(\s*{cost.name}\s*=\s*\{{\s*value\s*=\s*)[^\s,]+(,\s*guess\s*=\s*[^\s,]+)?".encode()
    numbers = f"{value:g}" if value == cost.guess else f"{value:g}, guess = {cost.guess:g}"
    text, count = re.subn(pattern, rf"\g<1>{numbers}".encode(), path.read_bytes(), flags=re.MULTILINE)
    if count != 1:
        raise GenError(f"{path}: {cost.name}: must be one line that starts with `{cost.name} = {{ value =`")
    path.write_bytes(text)


def refit(options: argparse.Namespace) -> bool:
    """Whether the files now hold the fitted values."""
    costs = read_costs(sorted(options.costs.glob("*.toml")))
    free = [cost for cost in costs if not cost.fixed and not cost.datasheet and fnmatch.fnmatch(cost.key, options.only)]
    if not free:
        raise GenError(f"{options.costs}: holds no cost to fit that matches {options.only}")
    fitted = fit(options.program, options.times, costs, free)
    moved = [cost for cost in free if fitted[cost.key] != cost.value]
    print(f"\n{len(moved)} of {len(free)} constants differ from the fit")
    for cost in moved:
        print(f"{cost.key:40}{cost.value:10g} -> {fitted[cost.key]:g}")
        if options.write:
            write_value(options.costs, cost, fitted[cost.key])
    return options.write or not moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=Path, help="kreg, built with the GPU families")
    parser.add_argument(
        "times", type=Path, nargs="*", default=sorted(TIMES.glob("*.toml")), help="(default: those in configs/times)"
    )
    parser.add_argument("--costs", type=Path, default=SOURCE_ROOT / "configs/costs", help="(default: configs/costs)")
    parser.add_argument("--only", default="*", metavar="GLOB", help="fit only these, such as 'wgmma.*'")
    parser.add_argument("--write", action="store_true", help="store the fitted values in the costs' folder")
    try:
        sys.exit(0 if refit(parser.parse_args()) else 1)
    except (GenError, OSError) as error:
        sys.exit(str(error))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
