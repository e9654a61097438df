"""The commands of `kreg`, their JSON and their exit codes, with any GPU hidden."""

import fcntl
import json
import os
import pty
import re
import statistics
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

SMALL = "m=9 n=10 k=11"
WORKLOAD = """
problem = [
  { name = "first", m = 8, count = 3 },
  { name = "second", m = [16, 24] },
]

[defaults]
op = "gemm"
n = 8
k = 8
"""


def kreg(
    words: str, stderr: int = subprocess.PIPE, stdout: int = subprocess.PIPE, timeout: float = 120
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [os.environ["KREG_PROGRAM"], *words.split()],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "KREG_PATH": os.environ["KREG_FLAWED"]},
        stdout=stdout,
        stderr=stderr,
        text=True,
        timeout=timeout,
        check=False,
    )


class CommandTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.workload = Path(folder.name) / "workload.toml"
        self.workload.write_text(WORKLOAD)

    def text(self, words: str, code: int = 0) -> str:
        result = kreg(words)
        self.assertEqual(result.returncode, code, result.stdout + result.stderr)
        return result.stdout

    def rows(self, words: str, code: int = 0) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.text(words + " --json", code).splitlines()]


class Inspecting(CommandTest):
    def test_list(self) -> None:
        (row,) = (row for row in self.rows("list") if row["kernel"] == "flawless")
        self.assertEqual((row["plugin"], row["built"]), ("flawed", True))
        self.assertIn("reference: ", self.text("list"))

    def test_doctor_says_why_there_is_no_gpu(self) -> None:
        self.assertRegex(self.text("doctor"), r"(?s)cuda: none: \w.*search path.*reference: loaded")
        self.assertIn(os.environ["KREG_FLAWED"], [row.get("path") for row in self.rows("doctor")])

    def test_doctor_says_why_a_plugin_is_skipped(self) -> None:
        manifest = (Path(os.environ["KREG_FLAWED"]) / "flawed.toml").read_text()
        self.workload.write_text(manifest.replace("flawed", "absent"))
        rows = self.rows(f"doctor --path {self.workload.parent}")
        (row,) = (row for row in rows if row.get("plugin") == "absent")
        self.assertIn("libkreg_absent.so", row["skipped"])

    def test_explain_ranks_and_runs_nothing(self) -> None:
        (row,) = self.rows(f"explain {SMALL} plugin=flawed kernel=hangs")
        self.assertEqual((row["status"], row["plugin"], row["kernel"]), ("ok", "flawed", "hangs"))
        self.assertEqual([candidate["workspace_bytes"] for candidate in row["candidates"]], [48])
        self.assertIn("does not match", row["declined"][0]["reason"])
        self.assertRegex(self.text(f"explain {SMALL} plugin=flawed"), r"(?s)chosen +flawed flawless:.*more")
        self.assertIn("hangs", self.text(f"explain {SMALL} plugin=flawed --all-kernels"))

    def test_explain_takes_a_description(self) -> None:
        (row,) = self.rows(f"explain {SMALL} plugin=reference --device sm_86")
        self.assertIn("sm75", row["kernel"])

    def test_reference_alone_does_not_serve_a_gpu(self) -> None:
        (row,) = self.rows("explain op=dwconv type=cf64 n=1 c=1 size=4 filter=1 --device sm_90", code=1)
        self.assertEqual((row["status"], row["kernel"]), ("unsupported", None))


class Running(CommandTest):
    def test_a_right_problem(self) -> None:
        (row,) = self.rows(f"run {SMALL} plugin=flawed")
        self.assertEqual((row["status"], row["plugin"], row["kernel"]), ("ok", "flawed", "flawless"))
        self.assertEqual(self.rows("run " + row["problem"]), [row])

    def test_a_wrong_problem_says_where(self) -> None:
        (row,) = self.rows(f"run {SMALL} kernel=one_element", code=1)
        self.assertEqual(row["status"], "wrong")
        self.assertIn("(8, 9): got", row["detail"])
        self.assertIn("0 ok, 1 wrong", self.text(f"run {SMALL} kernel=one_element", code=1))

    def test_an_unsupported_problem_does_not_stop_the_rest(self) -> None:
        rows = self.rows(f"run {SMALL} type=f64,f32 plugin=flawed", code=1)
        self.assertEqual([row["status"] for row in rows], ["unsupported", "ok"])

    def test_an_empty_output_is_ok(self) -> None:
        self.assertEqual(self.rows("bench m=0 n=4 k=4")[0]["status"], "ok")

    def test_all_kernels(self) -> None:
        rows = self.rows(f"run {SMALL} kernel=bad_variant --all-kernels", code=1)
        found = [(row["variant"], row["chosen"], row["status"]) for row in rows]
        self.assertEqual(found, [(0, True, "ok"), (1, False, "wrong")])

    def test_words_override_a_file(self) -> None:
        rows = self.rows(f"run {self.workload} k=5")
        self.assertEqual([row["name"] for row in rows], ["first", "second", "second"])
        self.assertTrue(all("k=5" in row["problem"] for row in rows))
        self.assertIn("second m=24 ", self.text(f"run {self.workload}"))

    def test_filter(self) -> None:
        self.assertEqual([row["name"] for row in self.rows(f"run --filter f* {self.workload}")], ["first"])

    def test_shards_cover_every_row_once_however_they_are_counted(self) -> None:
        everything = sorted(row["problem"] for row in self.rows(f"run {self.workload}"))
        for shards in ((0, 1), (1, 2)):
            found = [row["problem"] for i in shards for row in self.rows(f"run {self.workload} --shard {i}/2")]
            self.assertEqual(sorted(found), everything)

    def test_a_hang_ends_and_is_named(self) -> None:
        (row,) = self.rows(f"run {SMALL} kernel=hangs --timeout 1", code=1)
        self.assertEqual((row["status"], row["kernel"]), ("wrong", "hangs"))
        self.assertIn("it hangs", row["detail"])

    def test_progress_shows_only_on_a_terminal(self) -> None:
        self.assertEqual(kreg(f"run {self.workload}").stderr, "")
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        kreg(f"run {self.workload}", stderr=theirs)
        self.assertIn(b"[1/3] first", os.read(ours, 4096))


class Benchmarking(CommandTest):
    def test_times_and_counts(self) -> None:
        rows = self.rows(f"bench {self.workload} plugin=flawed --vs reference --seconds 0.01")
        self.assertEqual([row["count"] for row in rows], [3, 1, 1])
        self.assertTrue(all(row["us"] > 0 and row["peer_us"] > 0 for row in rows))
        self.assertIsNone(self.rows(f"bench {SMALL} --seconds 0")[0]["peer_us"])

    def test_the_summary_follows_from_the_rows(self) -> None:
        text = self.text(f"bench {self.workload} plugin=flawed --vs reference --seconds 0.01")
        rows = [line.split() for line in text.splitlines() if line.endswith("flawless")]
        ours, theirs = (sum(n * float(row[i]) for n, row in zip((3, 1, 1), rows, strict=True)) for i in (-6, -3))
        summary = text.splitlines()[-1].split()
        self.assertAlmostEqual(float(summary[summary.index("totals") + 1]) * ours / theirs, 1, delta=0.02)
        self.assertEqual(float(summary[summary.index("worst") + 1]), min(float(row[-2]) for row in rows))

    def test_the_summary_goes_by_pass(self) -> None:
        text = self.text("bench op=conv n=1 c=2 k=2 size=4 filter=2 pass=fprop,wgrad --vs reference --seconds 0")
        self.assertRegex(text, r"fprop, 1 row: .*\n +wgrad, 1 row: ")

    def test_a_wrong_kernel_is_not_timed(self) -> None:
        rows = self.rows(f"bench {SMALL} kernel=bad_variant --all-kernels --seconds 0", code=1)
        self.assertEqual([row["us"] is None for row in rows], [False, True])
        self.assertEqual(rows[1]["estimated_us"], rows[0]["estimated_us"] + 1)

    def test_a_peer_that_declines_leaves_a_reason(self) -> None:
        self.workload.write_text('problem = [{ type = "s4" }, { type = "f32" }]')
        declined, served = self.rows(f"bench {self.workload} {SMALL} plugin=reference --vs cpu --seconds 0")
        self.assertIsNone(declined["peer_us"])
        self.assertIn("no time for cpu", declined["detail"])
        self.assertGreater(served["peer_us"], 0)

    def test_a_peer_that_serves_no_row_is_an_error(self) -> None:
        result = kreg(f"bench {SMALL} type=f64 --vs flawed --seconds 0")
        self.assertEqual(result.returncode, 1)
        self.assertIn("--vs flawed: it was timed on no row", result.stderr)

    def test_a_peer_that_cannot_be_loaded_is_an_error(self) -> None:
        manifest = (Path(os.environ["KREG_FLAWED"]) / "flawed.toml").read_text()
        self.workload.write_text(manifest.replace("flawed", "absent"))
        words = f"bench {SMALL} --vs absent --path {self.workload.parent}"
        result = kreg(words)
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertIn("libkreg_absent.so", result.stderr)
        self.text(f"{words} --latency", code=1)

    def test_the_method_is_labelled(self) -> None:
        for option, label, words in (("", "apart", "timed apart"), ("--chain", "chain", "timed as a chain")):
            for command in ("bench", f"tune kernel=flawless -o {self.workload.parent}/tuning.toml"):
                with self.subTest(command=command, label=label):
                    self.assertEqual(self.rows(f"{command} {SMALL} --seconds 0 {option}")[0]["timing"], label)
                    self.assertIn(words, self.text(f"{command} {SMALL} --seconds 0 {option}"))

    def test_the_capped_mean_counts_no_ratio_above_two(self) -> None:
        text = self.text("bench type=f32 m=1,96 n=96 k=96 plugin=cpu --vs reference --seconds 0.01")
        ratios = [float(line.split()[8]) for line in text.splitlines()[2:4]]
        self.assertGreater(max(ratios), 2)
        (capped,) = re.findall(r"capped mean ([\d.]+)", text)
        self.assertAlmostEqual(float(capped), statistics.geometric_mean(min(r, 2) for r in ratios), delta=0.002)

    def test_timing_waits_until_no_other_process_holds_the_lock(self) -> None:
        words = f"bench {SMALL} --seconds 0 --lock {self.workload}"
        with self.workload.open() as held:
            fcntl.flock(held, fcntl.LOCK_SH)
            self.assertRaises(subprocess.TimeoutExpired, kreg, words, timeout=2)
        self.assertGreater(self.rows(words)[0]["us"], 0)
        self.assertEqual(self.workload.read_text(), WORKLOAD)

    def test_the_device_is_not_started_while_another_process_times(self) -> None:
        with self.workload.open() as held, self.assertRaises(subprocess.TimeoutExpired) as waiting:
            fcntl.flock(held, fcntl.LOCK_EX)
            kreg(f"bench {SMALL} --lock {self.workload}", timeout=2)
        self.assertFalse(waiting.exception.stdout)

    def test_latency(self) -> None:
        rows = self.rows(f"bench --latency {SMALL} plugin=flawed --vs reference")
        self.assertEqual([row["plugin"] for row in rows], ["flawed", "reference"])
        self.assertTrue(all(row[key] > 0 for row in rows for key in ("first_ms", "run_us", "plan_us")))


class Checking(CommandTest):
    def test_a_right_kernel(self) -> None:
        (row,) = self.rows("check flawed --kernel flawless")
        self.assertEqual((row["status"], row["failures"]), ("ok", []))
        self.assertGreater(row["served"], 10)

    def test_a_failure_gives_words_that_repeat_it(self) -> None:
        (row,) = self.rows("check flawed --kernel into_gap", code=1)
        self.assertEqual(row["status"], "wrong")
        self.text(f"run {row['failures'][0]['problem']} kernel=into_gap", code=1)

    def test_quick_and_sharded(self) -> None:
        (row,) = self.rows("check flawed --kernel flawless* --quick --shard 1/2")
        self.assertEqual((row["kernel"], row["served"]), ("flawless_tensor_core", 1))

    def test_tight_allocations_still_show_a_wrong_element(self) -> None:
        self.text("run type=f32 m=19 n=23 k=9 kernel=flawless --tight")
        self.text("run type=f32 m=19 n=23 k=9 kernel=one_element --tight", code=1)

    def test_a_hang_names_the_problem(self) -> None:
        self.assertRegex(self.text("check flawed --kernel hangs --timeout 1", code=1), r"op=gemm.*\n.*it hangs")


class Output(CommandTest):
    def test_output_that_cannot_be_written_is_an_error(self) -> None:
        folder = self.workload.parent
        commands = [
            "list",
            "doctor",
            f"explain {SMALL}",
            f"run {SMALL}",
            f"run {SMALL} kernel=hangs --timeout 1",
            f"bench {SMALL} --seconds 0",
            f"bench {SMALL} --latency",
            "check flawed --kernel flawless --quick",
            f"tune {SMALL} kernel=flawless --seconds 0 -o {folder}/tuning.toml",
            f"trim {SMALL} -o {folder}/set.toml",
        ]
        with Path("/dev/full").open("w") as full:
            for words in ["--help", "--version", *commands, *(f"{command} --json" for command in commands)]:
                with self.subTest(words):
                    result = kreg(words, stdout=full.fileno())
                    self.assertEqual(result.returncode, 1)
                    self.assertIn("cannot write the output: No space left", result.stderr)

    def test_json_is_valid_whatever_bytes_a_path_holds(self) -> None:
        for name, shown in ((b"a\xff\xc3", "a\ufffd\ufffd"), (b'\x01"\\\x7f', '\x01"\\\x7f'), ("é".encode(), "é")):
            with self.subTest(shown):
                folder = self.workload.parent / os.fsdecode(name)
                folder.mkdir()
                (folder / "broken.toml").write_bytes(b"name = \xff")
                rows = self.rows(f"doctor --path {folder}")
                self.assertIn(f"{self.workload.parent}/{shown}", [row.get("path") for row in rows])


class BadInput(CommandTest):
    def test_exits_with_2_and_names_the_cause(self) -> None:
        for words, cause in {
            "": "subcommand",
            "rnu": "rnu: is not a command; they are list, doctor",
            "run": "PROBLEMS",
            "run m=4 n=4 k=4 tpye=f16": "tpye",
            "run m=4 n=4 k=4 lda=2": "lda",
            "run absent.toml": "absent.toml",
            f"run {SMALL} --device tpu": "tpu",
            f"run {SMALL} --device sm_90": "only describes",
            f"run {SMALL} --device cuda": "CUDA",
            f"run {SMALL} --shard 3/2": "--shard",
            f"run {SMALL} --shard 1/0": "--shard",
            f"run {SMALL} --filter absent": "absent",
            f"run {SMALL} --timeout soon": "--timeout",
            f"bench {SMALL} --vs absent": "absent",
            f"bench {SMALL} --seconds=-1": "--seconds",
            f"bench {SMALL} --seconds nan": "--seconds",
            f"run {SMALL} --timeout NaN": "--timeout",
            f"tune {SMALL} -o {self.workload.parent}/a.toml --tuning b.toml": "--tuning: tune reads no",
            "check absent": "absent",
            "check flawed --kernel absent": "no built kernel",
        }.items():
            with self.subTest(words):
                result = kreg(words)
                self.assertEqual((result.returncode, result.stdout), (2, ""))
                self.assertIn(cause, result.stderr)

    def test_help_and_version(self) -> None:
        self.assertIn("--vs", self.text("bench --help"))
        self.assertRegex(self.text("--version"), r"kreg \d+\.\d+")
