"""The built-in costs play the GPU: their estimates are the times, and the fit starts from wrong costs."""

import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from gen.costs import read_costs
from gen.files import SOURCE_ROOT
from scripts.fit_costs import write_value

BUILD = Path(os.environ["BUILD_FOLDER"])


def output(*command: str | Path) -> str:
    return subprocess.run(command, cwd=SOURCE_ROOT, capture_output=True, text=True, check=True).stdout


class FitTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.costs = Path(shutil.copytree(SOURCE_ROOT / "configs/costs", self.folder / "costs"))
        self.results = self.folder / "results.json"

    def measure(self, count: int, noise: float) -> None:
        workload = self.folder / "random.toml"
        workload.write_text(output(sys.executable, "-B", "-m", "scripts.random_workload", "--wide", f"--count={count}"))
        lines = [output(BUILD / "tools/costs/kreg-fit", "sm_90").strip()]
        dice = random.Random(0)
        explained = output(BUILD / "tools/kreg", "explain", workload, "--json", "--device=sm_90")
        for row in map(json.loads, explained.splitlines()):
            for candidate in row["candidates"]:
                us = candidate["estimated_us"] * math.exp(dice.gauss(0, noise))
                lines.append(json.dumps(candidate | {"problem": row["problem"], "status": "ok", "us": us}))
        self.results.write_text("\n".join(lines))

    def fit(self) -> str:
        arguments = (BUILD, self.results, "--costs", self.costs, "--write")
        return output(sys.executable, "-B", "-m", "scripts.fit_costs", *arguments)

    def values(self) -> dict[str, float]:
        return {cost.key: cost.value for cost in read_costs(self.costs.glob("*.toml"))}

    def test_wrong_costs_are_mended_and_unobserved_ones_stay(self) -> None:
        dice = random.Random(0)
        for cost in read_costs(sorted(self.costs.glob("*.toml"))):
            if not cost.fixed:
                write_value(self.costs, cost, cost.value * math.exp(dice.gauss(0, 0.5)))
        wrong = self.values()
        self.measure(count=300, noise=0.005)
        before, after = map(float, re.findall(r"held out, all +\d+ +([\d.]+)% +([\d.]+)%", self.fit())[0])
        self.assertGreater(before, 2)
        self.assertLess(after, 1)
        mended = self.values()
        self.assertNotEqual(mended["wgmma.start"], wrong["wgmma.start"])
        self.assertEqual(mended["portable.f32_sm75"], wrong["portable.f32_sm75"])

    def test_right_costs_are_reproduced(self) -> None:
        right = self.values()
        self.measure(count=40, noise=0)
        self.assertNotIn("does not offer", self.fit())
        self.assertEqual(self.values(), right)

    def test_bad_results_are_named(self) -> None:
        row = {"problem": "m=8 n=8 k=8", "status": "ok", "plugin": "gemm_simt", "kernel": "x", "variant": 0, "us": 1}
        for text, cause in [(json.dumps(row), "must come first"), ("\nproblem status", ":2: not a row"), ("", "few")]:
            self.results.write_text(text)
            with self.assertRaises(subprocess.CalledProcessError) as failure:
                self.fit()
            self.assertIn(cause, failure.exception.stderr)
