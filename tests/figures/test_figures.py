"""The tables of docs/performance.md on small made-up results, and the running of measurements."""

import contextlib
import importlib.util
import io
import json
import math
import shlex
import sys
import tempfile
import unittest
from pathlib import Path

from gen.files import SOURCE_ROOT
from scripts.figures.measurements import MEASUREMENTS, Measurement, Needs
from scripts.figures.page import BLOCK, write
from scripts.figures.results import Results
from scripts.figures.runner import Runner
from scripts.figures.tables import PASSES, TABLES


def row(name: str, words: str, us: float | None, peer_us: float | None = None, **more: object) -> dict[str, object]:
    return {"name": name, "problem": f"{words} row={name}", "us": us, "peer_us": peer_us, **more}


class FolderTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)


class Tables(FolderTest):
    def store(self, name: str, *rows: dict[str, object]) -> None:
        (self.folder / name).write_text("".join(json.dumps(each) + "\n" for each in rows))

    def store_every_gpu_result(self) -> None:
        keys = (
            "memory_gb_per_s",
            "copy_gb_per_s",
            "bus_gb_per_s",
            "first_ms",
            "first_resident_mb",
            "run_us",
            "plan_us",
        )
        more = dict.fromkeys(keys, 1) | {"chosen": True, "plugin": "any"}
        words = ["op=gemm m=1 n=8", *(f"op=conv n=8 pass={which}" for which in PASSES)]
        for name, measurement in MEASUREMENTS.items():
            if measurement.needs is not Needs.CPU:
                self.store(name, *(row(f"layer_{i}", each, 10, 5 * (i + 1), **more) for i, each in enumerate(words)))

    def table(self, name: str) -> str:
        return TABLES[name](Results(self.folder))

    def test_means_cap_each_ratio_and_leave_out_rows_without_a_peer(self) -> None:
        self.store(
            "gemm_everyday",
            row("loss", "op=gemm", 10, 5),
            row("cliff", "op=gemm", 1, 32),
            row("alone", "", 3),
            row("declined", "", None),
        )
        text = self.table("gemm_everyday")
        self.assertIn("| `declined` | not served |", text)
        for line in ("`loss` | 10.0 (0.50)", "`alone` | 3.0 (no peer)", "geometric mean | 4.0", "capped mean | 1.00"):
            self.assertIn(f"| {line} |", text)

    def test_a_convolution_meets_the_faster_of_its_peers(self) -> None:
        self.store("conv_everyday", row("a", "op=conv", 10, 20), row("b", "op=conv", 10, 12), row("c", "op=conv", 10))
        self.store("pytorch_conv_everyday", row("c", "op=conv", 7), row("b", "op=conv", 30), row("a", "op=conv", 15))
        self.assertIn(
            "| `a` | 10.0 (1.50) |\n| `b` | 10.0 (1.20) |\n| `c` | 10.0 (0.70) |", self.table("conv_everyday")
        )

    def test_resnet_leaves_out_only_the_dgrad_of_its_stem(self) -> None:
        self.store_every_gpu_result()
        peers = {("stem", "fprop"): 30, ("stem", "dgrad"): 900, ("body", "fprop"): 10, ("body", "dgrad"): 11}
        counts = {"stem": 1, "body": 3}
        self.store("conv_nhwc", *(row(n, f"op=conv pass={p}", 10, us, count=counts[n]) for (n, p), us in peers.items()))
        self.store("pytorch_conv_nhwc", *(row(name, f"op=conv pass={which}", 1000) for name, which in peers))
        text = self.table("convolution")
        self.assertIn("| `conv_resnet50` | fprop | 1.50 | 1.73 | 1.41 | 1.00, `body` fprop |", text)
        self.assertIn("|  | dgrad | 1.10 | 1.10 | 1.10 | 1.10, `body` dgrad |", text)

    def test_writing_leaves_alone_the_blocks_whose_results_are_missing(self) -> None:
        self.store_every_gpu_result()
        (self.folder / "pytorch_conv_n1").unlink()
        page = self.folder / "performance.md"
        before = (SOURCE_ROOT / "docs/performance.md").read_text(encoding="utf-8")
        page.write_text(before, encoding="utf-8")
        left = write(self.folder, page)

        after = page.read_text(encoding="utf-8")
        self.assertEqual(BLOCK.sub("", after), BLOCK.sub("", before))
        self.assertEqual(set(BLOCK.findall(after)), set(TABLES))
        kept = {block[1] for block in BLOCK.finditer(after) if block[0] in before}
        self.assertEqual(kept, {"convolution", "cpu_x86v3", "cpu_x86v4", "size"})
        self.assertIn(f"convolution: {self.folder / 'pytorch_conv_n1'} is missing", left)
        if importlib.util.find_spec("matplotlib"):
            self.assertIn("everyday products", page.with_suffix(".svg").read_text(encoding="utf-8"))
        else:
            self.assertIn("matplotlib", left[-1])


def python(code: str, shards: int = 1, needs: Needs = Needs.TURNS_ON_GPU) -> Measurement:
    return Measurement(shlex.join([sys.executable, "-c", f"import sys, time; {code}"]), shards, needs)


class Running(FolderTest):
    def measure(self, timeout: float = 60, budget: float = math.inf, **measurements: Measurement) -> list[str]:
        with contextlib.redirect_stdout(io.StringIO()) as self.log:
            return Runner(self.folder, 2, timeout, budget).run(measurements)

    def test_a_second_run_measures_only_the_missing_shards_and_restores_the_order(self) -> None:
        rows = "shard = int(sys.argv[-1][-3]); print(*range(shard, 7, 3), sep=chr(10))"
        self.assertEqual(self.measure(rows=python(f"{rows}; sys.exit(shard == 1)", 3)), ["rows"])
        self.assertIn("rows.1-of-3: FAILED", self.log.getvalue())
        self.assertEqual(self.measure(rows=python(f"{rows}; sys.exit(shard != 1)", 3)), [])
        self.assertEqual(self.measure(rows=python("print('again')", 3)), [])
        self.assertEqual((self.folder / "rows").read_text().split(), list("0123456"))

    def test_a_process_is_stopped_at_its_timeout_and_the_rest_go_on(self) -> None:
        quick = Measurement("echo 1", needs=Needs.WHOLE_GPU)
        self.assertEqual(self.measure(timeout=1, slow=python("time.sleep(100)"), quick=quick), ["slow"])
        self.assertIn("slow.0-of-1: OUT OF TIME", self.log.getvalue())

    def test_a_row_that_is_not_served_is_a_result_but_a_wrong_row_is_not(self) -> None:
        def ending(status: str, how: object) -> Measurement:
            return python(f"print({json.dumps({'name': 'large', 'status': status})!r}); sys.exit({how!r})")

        with contextlib.redirect_stderr(io.StringIO()):
            lacking = self.measure(a=ending("unsupported", 1), b=ending("wrong", 1), c=ending("unsupported", "broken"))
        self.assertEqual(lacking, ["b", "c"])
        self.assertIn("but large is not served", self.log.getvalue())

    def test_nothing_starts_once_the_budget_is_spent(self) -> None:
        self.assertEqual(self.measure(budget=0, late=python("print(1)")), ["late"])
