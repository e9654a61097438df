"""Fits the constants in configs/costs to measured times. docs/costs.md tells how to gather them.

    python3 -m scripts.fit_costs BUILD_FOLDER RESULTS... [--write]

The results are the lines of `kreg bench --json --all-kernels`, after a line from `kreg-fit DEVICE`.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gen.costs import Cost, read_costs
from gen.files import SOURCE_ROOT, GenError

HELD_OUT_ONE_IN = 4
SIGNIFICANT_DIGITS = 4

Estimates = list[float | None]


@dataclass
class Sample:
    """The measured candidates of one problem on one device."""

    problem: str
    device: dict[str, int]
    held_out: bool
    timings: list[dict[str, Any]] = field(default_factory=list)

    def regret(self, estimates: Estimates) -> float:
        """The time of the candidate with the lowest estimate, over that of the fastest."""
        times: list[float] = [timing["us"] for timing in self.timings]
        return times[min(range(len(times)), key=lambda index: estimates[index] or math.inf)] / min(times)


def read_samples(paths: list[Path], plugins: Collection[str]) -> list[Sample]:
    """A device's line holds for all rows after it, in later files too."""
    samples: dict[tuple[str, str], Sample] = {}
    device = None
    for path in paths:
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
                if "device" in row:
                    device = row["device"]
                elif row["status"] == "ok" and row["plugin"] in plugins and 0 < (row["us"] or 0) < math.inf:
                    if device is None:
                        raise GenError(f"{path}:{number}: the line that `kreg-fit DEVICE` prints must come first")
                    words = row["problem"]
                    fresh = Sample(words, device, zlib.crc32(words.encode()) % HELD_OUT_ONE_IN == 0)
                    timing = {key: row[key] for key in ("plugin", "kernel", "variant", "us")}
                    samples.setdefault((words, str(device)), fresh).timings.append(timing)
            except (ValueError, TypeError, KeyError) as error:
                raise GenError(f"{path}:{number}: not a row of `kreg bench --json`: {error!r}") from error
    return list(samples.values())


def report(samples: list[Sample], before: list[Estimates], after: list[Estimates]) -> None:
    groups: dict[tuple[bool, str], list[int]] = {}
    for index, sample in enumerate(samples):
        for operation in ("all", sample.problem.split()[0].removeprefix("op=")):
            groups.setdefault((sample.held_out, operation), []).append(index)
    print(f"{'regret':18}{'problems':>9}{'mean before':>13}{'after':>8}{'worst before':>14}{'after':>8}")
    for (held_out, operation), indices in sorted(groups.items()):
        old, new = ([samples[index].regret(each[index]) for index in indices] for each in (before, after))
        means = f"{statistics.geometric_mean(old) - 1:13.2%}{statistics.geometric_mean(new) - 1:8.2%}"
        title = f"{'held out' if held_out else 'fitted'}, {operation}"
        print(f"{title:18}{len(indices):9}{means}{max(old) - 1:14.0%}{max(new) - 1:8.0%}")
    if unknown := sum(estimates.count(None) for estimates in before):
        print(f"With the present costs, this build does not offer {unknown} of the measured candidates.")


def write_value(folder: Path, cost: Cost, value: float) -> None:
    """Changes the number alone, so that comments stay."""
    path = folder / f"{cost.model}.toml"
    pattern = rf"^(\s*{cost.name}\s*=\s*\{{\s*value\s*=\s*)[^\s,]+".encode()
    text, count = re.subn(pattern, rf"\g<1>{value:g}".encode(), path.read_bytes(), flags=re.MULTILINE)
    if count != 1:
        raise GenError(f"{path}: {cost.name}: must be one line that starts with `{cost.name} = {{ value =`")
    path.write_bytes(text)


def fit(options: argparse.Namespace) -> None:
    tools = options.build.resolve() / "tools/costs"
    libraries = {path.stem: str(path) for path in sorted(tools.glob("*.so"))}
    if not libraries:
        raise GenError(f"{tools}: holds no cost models; build a GPU family there first")
    costs = read_costs(sorted(options.costs.glob("*.toml")))
    if not costs:
        raise GenError(f"{options.costs}: holds no costs")
    samples = read_samples(options.results, libraries)
    if all(sample.held_out for sample in samples):
        raise GenError(f"too few problems to fit: the results have times for {len(samples)}")
    request = {
        "libraries": list(libraries.values()),
        "costs": {cost.key: cost.value for cost in costs},
        "free": [cost.key for cost in costs if not cost.fixed],
        "pull": options.pull,
        "samples": [asdict(sample) for sample in samples],
    }
    done = subprocess.run([tools / "kreg-fit"], input=json.dumps(request).encode(), stdout=subprocess.PIPE, check=True)
    result = json.loads(done.stdout)

    for cost in costs:
        fitted = result["costs"].get(cost.key, cost.value)
        if not math.isclose(fitted, cost.value, rel_tol=10**-SIGNIFICANT_DIGITS * 5):
            value = float(f"{fitted:.{SIGNIFICANT_DIGITS}g}")
            print(f"{cost.key:40}{cost.value:10g} -> {value:g}")
            if options.write:
                write_value(options.costs, cost, value)
    report(samples, result["before"], result["after"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=Path, help="a build folder with the GPU families")
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--costs", type=Path, default=SOURCE_ROOT / "configs/costs", help="(default: configs/costs)")
    parser.add_argument(
        "--pull", type=float, default=0.01, help="towards the present values; more keeps them closer (default: 0.01)"
    )
    parser.add_argument("--write", action="store_true", help="store the fitted values in the costs' folder")
    options = parser.parse_args()
    if not 0 < options.pull < math.inf:
        parser.error("--pull must be a positive number")
    try:
        fit(options)
    except (GenError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
