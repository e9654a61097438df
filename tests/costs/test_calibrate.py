"""`kreg calibrate` from end to end, on the CPU."""

import os
import pty

from gen.files import read_toml
from tests.cli.test_cli import CommandTest, kreg

PROBLEMS = "--device cpu op=gemm type=f32 m=8,16,24,32 n=16,32,48 k=32"


class Calibrating(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.folder = self.workload.parent
        self.costs, self.times = self.folder / "costs.toml", self.folder / "times.toml"

    def test_it_checks_measures_and_stores_what_a_config_can_name(self) -> None:
        config = self.folder / "kreg.toml"
        config.write_text("costs = 'costs.toml'")
        report = self.text(f"calibrate {PROBLEMS} -o {self.costs} --times {self.times} --config {config}")
        self.assertRegex(report, r"(?s)device +cpu.*checked +\d+ kernels.*0 wrong.*of 12 problems.*stored +in")
        self.assertRegex(self.text(f"doctor --config {config}"), r"costs on cpu: .*costs.toml sets (\d+) of \1 costs")
        self.assertEqual(len(read_toml(self.times).table_list("samples")), 12)
        stages = [row.get("stage") for row in self.rows(f"calibrate --from {self.times}")]
        self.assertEqual(stages[0], "fitted")

    def test_it_draws_its_own_problems_and_shows_progress_on_a_terminal(self) -> None:
        ours, theirs = pty.openpty()
        result = kreg(f"calibrate --device cpu --times {self.times} --seconds 0.2", stderr=theirs)
        os.close(theirs)
        self.assertEqual(result.returncode, 0)
        self.assertRegex(os.read(ours, 100).decode(), r"\[1/\d{4}\] measuring")
        os.close(ours)

    def test_kernels_that_are_wrong_or_hang_are_named(self) -> None:
        config = self.folder / "kreg.toml"
        config.write_text("enable = ['flawed']\ndisable = ['cpu']")
        report = self.text(f"calibrate {PROBLEMS} -o {self.costs} --config {config} --timeout 1", code=1)
        self.assertRegex(report, r"(?s)wrong +refuses_to_run on op=gemm.*wrong +hangs on op=gemm.*it hangs")
        self.assertNotIn("device", read_toml(self.costs).items)

    def test_too_few_times_leave_the_costs_as_they_were(self) -> None:
        self.costs.write_text("# Mine.\nversion = 1\n")
        self.text(f"calibrate --device cpu m=8 n=8 k=8 --times {self.times}")
        result = kreg(f"calibrate --from {self.times} -o {self.costs}")
        self.assertEqual(result.returncode, 1)
        self.assertIn("1 problem timed, but a fit needs", result.stderr)
        self.assertEqual(self.costs.read_text(), "# Mine.\nversion = 1\n")

    def test_a_run_that_times_nothing_keeps_the_earlier_times(self) -> None:
        self.text(f"calibrate --device cpu m=8 n=8 k=8 --times {self.times}")
        earlier = self.times.read_text()
        self.assertIn("0 problems", self.text(f"calibrate --device cpu m=8 n=8 k=8 kernel=none --times {self.times}"))
        self.assertEqual(self.times.read_text(), earlier)
        self.text(f"calibrate --device cpu m=9 n=8 k=8 --times {self.times}")
        self.assertIn("m=9", self.times.read_text())

    def test_times_of_another_kind_of_device_are_named(self) -> None:
        self.text(f"calibrate {PROBLEMS} --times {self.times}")
        other = self.folder / "other.toml"
        other.write_text(self.times.read_text().replace('kind = "cpu"', 'kind = "cuda"'))
        result = kreg(f"calibrate --from {self.times} {other}")
        self.assertEqual(result.returncode, 2)
        self.assertIn(f"{other}: was measured on another kind of device", result.stderr)

    def test_bad_input_is_named_before_any_time_is_spent(self) -> None:
        workload = self.workload.read_text()
        for words, cause in {
            "": "-o costs.toml",
            f"-o {self.costs}": "there is no GPU",
            f"--device cpu -o {self.folder}/absent/costs.toml": "No such file",
            f"--device cpu -o {self.workload}": "unknown key",
            f"--device cpu --times {self.workload}": "unknown key",
            f"--from {self.workload}": "unknown key",
            f"-o {self.costs} --device sm_86": "only describes a device",
            f"--device cpu -o {self.costs} --only nothing.*": "no cost matches nothing.*",
            f"-o {self.costs} --seconds -1": "--seconds",
        }.items():
            with self.subTest(words):
                result = kreg(f"calibrate {words}")
                self.assertEqual(result.returncode, 2)
                self.assertIn(cause, result.stderr)
                self.assertNotIn("checked", result.stdout)
        self.assertEqual(self.workload.read_text(), workload)

    def test_a_damaged_time_is_named(self) -> None:
        self.text(f"calibrate --device cpu m=8 n=8 k=8 --times {self.times}")
        sound = self.times.read_text()
        for timing, cause in {"[999,0,1]": "no place", "[0,0,0]": "expected a time", "[0,1]": "expected ["}.items():
            self.times.write_text(sound.replace("times = [", f"times = [{timing},"))
            result = kreg(f"calibrate --from {self.times}")
            self.assertEqual(result.returncode, 2)
            self.assertIn(cause, result.stderr)
