"""The fit, on the times in configs/times."""

import math
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

from gen.costs import read_costs
from gen.files import SOURCE_ROOT, read_toml
from scripts.fit_costs import TIMES, costs_text, write_value
from tests.cli.test_cli import CommandTest

PROGRAM = Path(os.environ["KREG_PROGRAM"])
COSTS = SOURCE_ROOT / "configs/costs"


class Fitting(CommandTest):
    def test_the_times_give_exactly_the_built_in_costs(self) -> None:
        command = [sys.executable, "-B", "-m", "scripts.fit_costs", str(PROGRAM)]
        result = subprocess.run(command, cwd=SOURCE_ROOT, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, f"run `{' '.join(command)} --write`\n{result.stdout}{result.stderr}")
        self.assertRegex(result.stdout, r"\nall +\d+ +[\d.]+ +1\.0[0-2]\d ")

    def test_wrong_costs_are_mended_and_those_of_other_cards_stay(self) -> None:
        times = min(TIMES.glob("*.toml"))
        dice = random.Random(0)
        costs = [cost for cost in read_costs(sorted(COSTS.glob("*.toml"))) if not cost.fixed]
        wrong = {cost.key: cost.value * math.exp(dice.gauss(0, 0.7)) for cost in costs}
        path = self.workload.with_name("costs.toml")
        path.write_text(costs_text(PROGRAM, read_toml(times).table("measured_on").items, wrong))
        (row,) = (
            row for row in self.rows(f"calibrate --from {times} --costs {path} -o {path}") if row.get("op") == "all"
        )
        self.assertGreater(row["before"], 1.08)
        self.assertLess(row["after"], 1.04)
        mended = read_toml(path).table_list("device")[0].table("costs").items
        self.assertNotEqual(mended["wgmma.start"], wrong["wgmma.start"])
        self.assertEqual(mended["portable.f32_sm75"], wrong["portable.f32_sm75"])

    def test_writing_a_value_keeps_its_guess(self) -> None:
        path = Path(shutil.copy(COSTS / "common.toml", self.workload.parent))
        first, *others = read_costs([path])
        for value in (123.5, first.guess, 0.25):
            write_value(path.parent, read_costs([path])[0], value)
            written, *rest = read_costs([path])
            self.assertEqual((written.value, written.guess, rest), (value, first.guess, others))
