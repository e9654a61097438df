"""`kreg tune` on the CPU, and `kreg trim` for described GPUs."""

import json
import os
import re
import resource
import subprocess
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

from gen.files import read_toml
from gen.selection import read_kernel_set
from tests.cli import test_cli
from tests.cli.test_cli import SMALL, kreg
from tests.support.archs import needs_hopper_code

LAYER = "op=gemm type=bf16 m=4096 n=4096 k=4096 b_layout=col"
TUNED_HOPPER = """
[[device]]
name = "H100 PCIe"
kind = "cuda"
arch = 90
processors = 132
shared_bytes_per_block = 232448
shared_bytes_per_processor = 233472
threads_per_processor = 2048
clock_mhz = 1755
l2_bytes = 52428800
memory_bytes_per_us = 2000000
"""
SPECIAL_KINDS = """
defaults = { m = 9, n = 32, k = 160 }
problem = [
  { b_layout = "tiled", b_type = "u4", scale_type = "f16", group_size = 32, group_offset = "zero" },
  { type = "e4m3", scale_type = "f32", group_columns = 128, b_layout = "col" },
  { ragged = "m", batch = 4, a_rows = 5, gate = "pairs", activation = "silu" },
  { ragged = "k", batch = 4, a_layout = "col" },
]
"""
needs_gemm = unittest.skipUnless("gemm_tensorop: " in kreg("list").stdout, "needs the plugin gemm_tensorop")


def on_full_disk(words: str, most_bytes: int) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [os.environ["KREG_PROGRAM"], *words.split()],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
        restore_signals=False,  # SIGXFSZ stays ignored, so the write fails
        capture_output=True,
        text=True,
        check=False,
    )


class FileTest(test_cli.CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.output = self.workload.with_name("output.toml")

    def problems(self, words: str | Path) -> list[tuple[str, str]]:
        return [(row["name"], row["problem"]) for row in self.rows(f"explain {words} --device cpu")]


class Recording(FileTest):
    def test_run_records_its_problems_and_not_the_checks(self) -> None:
        with mock.patch.dict(os.environ, KREG_RECORD=str(self.output)):
            self.text(f"run {self.workload}")
        self.assertEqual(*([words for _, words in self.problems(path)] for path in (self.output, self.workload)))

    def record(self) -> Path:
        path = self.workload.with_name("seen.toml")
        with mock.patch.dict(os.environ, KREG_RECORD=str(path)):
            self.text(f"run {self.workload} plugin=reference")
        return path

    def test_trim_reads_a_record_whose_last_row_is_torn(self) -> None:
        record = self.record()
        whole = self.problems(record)
        record.write_text(record.read_text()[:-20])
        self.text(f"trim {record} -o {self.output}")
        self.assertEqual(self.problems(self.output), whole[:-1])

    def test_trim_refuses_a_record_that_could_not_grow(self) -> None:
        record = self.record()
        with mock.patch.dict(os.environ, KREG_RECORD=str(record)):
            self.assertEqual(on_full_disk(f"run {SMALL}", record.stat().st_size).returncode, 0)
        result = kreg(f"trim {record} -o {self.output}")
        self.assertEqual((result.returncode, self.output.exists()), (2, False))
        self.assertRegex(result.stderr, "incomplete record.*File too large")
        self.assertEqual(len(self.problems(record)), 3)


class SpecialKinds(FileTest):
    def test_they_are_recorded_tuned_and_trimmed(self) -> None:
        self.workload.write_text(SPECIAL_KINDS)
        record, tuning = (self.workload.with_name(name) for name in ("seen.toml", "tuned.toml"))
        with mock.patch.dict(os.environ, KREG_RECORD=str(record)):
            ran = [row["problem"] for row in self.rows(f"run {self.workload}")]
        self.assertEqual([words for _, words in self.problems(record)], ran)

        self.text(f"tune {record} -o {tuning} --seconds 0")
        for row in self.rows(f"explain {self.workload} --tuning {tuning}"):
            self.assertTrue(row["candidates"][0]["tuned"], row["problem"])

        rows = self.rows(f"trim {record} plugin=reference --device sm_90 -o {self.output}")
        self.assertEqual([row["status"] for row in rows], ["ok"] * len(ran))
        self.assertEqual(len(self.problems(self.output)), len(ran))


class Filtering(FileTest):
    def test_words_need_fit_only_the_chosen_rows(self) -> None:
        words = f"{self.workload} a_layout=col lda=12"
        self.assertEqual([name for name, _ in self.problems(f"{words} --filter first")], ["first"])
        self.text(f"explain {words} --filter first --filter second", code=2)


class Replacing(FileTest):
    def test_no_other_file_is_touched(self) -> None:
        for command in ("trim", "tune --seconds 0"):
            with self.subTest(command):
                output = self.output.with_name(command[:4] + ".toml")
                Path(f"{output}.new").symlink_to(self.workload)
                Path(f"{output}.lock").write_text("mine")
                before = {path: path.read_text() for path in output.parent.iterdir()}
                self.text(f"{command} {SMALL} plugin=reference -o {output}")
                self.assertEqual({path: path.read_text() for path in output.parent.iterdir() if path != output}, before)

    def test_the_longest_name_of_a_file_serves(self) -> None:
        output = self.output.with_name("a" * os.pathconf(self.output.parent, "PC_NAME_MAX"))
        self.text(f"trim {SMALL} plugin=reference -o {output}")
        self.assertEqual(len(self.problems(output)), 1)


class Tuning(FileTest):
    def test_a_large_file_ends_up_with_its_comments_and_one_row_a_problem(self) -> None:
        rows = "".join(f'{{ problem = "m={m} n=1 k=1", plugin = "a", kernel = "b" }},  # {m}\n' for m in range(1, 500))
        self.output.write_text(f"{TUNED_HOPPER}winners = [\n{rows}]")
        for _ in range(2):
            self.text(f"tune {self.workload} -o {self.output} --seconds 0")
        tables = read_toml(self.output).table_list("device")
        self.assertEqual([len(table.table_list("winners")) for table in tables], [499, 3])
        self.assertEqual(len(re.findall(r"m=(\d+) .*# \1\n", self.output.read_text())), 499)

    def test_a_host_gets_the_winners_of_every_run(self) -> None:
        winners = self.rows(f"tune {self.workload} -o {self.output} --seconds 0")
        winners += self.rows(f"tune {SMALL} -o {self.output} --seconds 0")
        config = self.workload.with_name("kreg.toml")
        config.write_text(f'tuning = "{self.output.name}"')
        for winner in winners:
            self.assertLessEqual(winner["us"], winner["peer_us"])
            choice = self.rows(f"explain {winner['problem']} --config {config}")[0]["candidates"][0]
            self.assertEqual(
                (choice["kernel"], choice["variant"], choice["tuned"]), (winner["kernel"], winner["variant"], True)
            )

    def test_a_pinned_row_does_not_displace_the_unpinned_winner(self) -> None:
        self.workload.write_text('problem = [{}, { plugin = "reference" }]')
        free, pinned = self.rows(f"tune {self.workload} m=64 n=64 k=64 -o {self.output} --seconds 0")
        for winner in (free, pinned):
            choice = self.rows(f"explain {winner['problem']} --tuning {self.output}")[0]["candidates"][0]
            self.assertEqual((choice["kernel"], choice["tuned"]), (winner["kernel"], True))

    def test_a_wrong_kernel_is_reported_and_cannot_win(self) -> None:
        rows = self.rows(f"tune {SMALL} kernel=bad_variant -o {self.output} --seconds 0", code=1)
        self.assertEqual([(row["variant"], row["status"]) for row in rows], [(1, "wrong"), (0, "ok")])
        self.assertRegex(self.output.read_text(), 'kernel = "bad_variant", variant = 0')

    def test_another_kind_of_file_is_left_alone(self) -> None:
        self.assertEqual(self.text(f"tune {SMALL} -o {self.workload}", code=2), "")
        self.assertEqual(self.workload.read_text(), test_cli.WORKLOAD)


class Retrimming(FileTest):
    """With `reference`, which every build can describe on a GPU."""

    def setUp(self) -> None:
        super().setUp()
        self.text(f"trim {SMALL} plugin=reference --device sm_75,sm_120 -o {self.output}")
        self.again = f"trim {self.output} -o {self.output}"

    def archs_after(self, words: str) -> set[int]:
        self.text(words)
        return set(read_kernel_set(self.output).lists)

    def test_a_set_keeps_its_architectures_unless_others_are_named(self) -> None:
        self.assertEqual(self.archs_after(self.again), {75, 120})
        tuning = self.workload.with_name("tuned.toml")
        tuning.write_text(f'{TUNED_HOPPER}winners = [{{ problem = "{SMALL}", plugin = "any", kernel = "any" }}]')
        self.assertEqual(self.archs_after(f"{self.again} --tuning {tuning}"), {75, 90, 120})
        self.assertEqual(self.archs_after(f"{self.again} --device sm_80"), {80})

    def test_the_architectures_of_a_set_written_by_hand(self) -> None:
        for kernels, archs in {
            'kernels = { sm_80 = [], "sm_86"=[] }': {80, 86},
            '[kernels]\n# sm_75 = []\nsm_89 = ["sm_80"]': {89},
            "kernels = []": {90},
        }.items():
            with self.subTest(kernels):
                self.output.write_text('problem = [{ m = 1, n = 1, k = 1, plugin = "reference" }]\n' + kernels)
                self.assertEqual(self.archs_after(self.again), archs)

    def test_a_list_for_no_architecture_is_refused(self) -> None:
        self.output.write_text("problem = [{ m = 1, n = 1, k = 1 }]\nkernels.ampere = []")
        result = kreg(self.again)
        self.assertEqual(result.returncode, 2)
        self.assertIn(f"{self.output}:2: ampere: must be an architecture", result.stderr)

    def test_a_write_that_fails_loses_nothing(self) -> None:
        before = {path: path.read_text() for path in self.output.parent.iterdir()}
        result = on_full_disk(self.again, 16)
        self.assertEqual((result.returncode, result.stderr), (2, f"kreg: {self.output}: File too large\n"))
        self.assertEqual({path: path.read_text() for path in self.output.parent.iterdir()}, before)

    def test_a_link_and_the_permissions_stay(self) -> None:
        link = self.output.with_name("link.toml")
        link.symlink_to(self.output)
        self.output.chmod(0o640)
        self.assertEqual(self.archs_after(f"trim {link} -o {link} --device sm_80"), {80})
        self.assertEqual((link.is_symlink(), self.output.stat().st_mode & 0o777), (True, 0o640))

    def test_comments_stay_with_their_rows(self) -> None:
        self.output.write_text(
            "# For the demo.\n"
            'kernels.sm_80 = [\n  "gone",  # was fastest\n]\n'
            "# Layers.\nproblem = [\n"
            '  { name = "a#1", m = [1, 2] },  # sweep\n'
            "  # Nameless.\n  { m = 3 },\n]\n"
            '[defaults]\nn = 1  # width\nk = 1\nplugin = "reference"\n'
        )
        keys = 'op = "gemm", type = "f16", m = {}, n = 1, k = 1, plugin = "reference"'.format
        for _ in range(2):
            self.text(f"{self.again} --exact")
            self.assertEqual(
                self.output.read_text(),
                "# For the demo.\nversion = 1\n\n"
                'kernels.sm_80 = [\n#   "gone",  # was fastest\n]\n\n'
                "# Layers.\nproblem = [\n"
                f'  {{ name = "a#1", {keys(1)} }},  # sweep\n'
                f'  {{ name = "a#1", {keys(2)} }},\n'
                f'  # Nameless.\n  {{ name = "row2", {keys(3)} }},\n]\n'
                "# n = 1  # width\n",
            )

    def test_any_name_reads_back_alike(self) -> None:
        names = [f"a{chr(code)}b" for code in (*range(1, 0xA1), 0x2028, 0xFEFF, 0xFFFF)]
        rows = ", ".join(f"{{ name = {json.dumps(name)} }}" for name in names)
        self.workload.write_text(f"problem = [{rows}]")
        self.text(f"trim {self.workload} {SMALL} name=a\x7f\x01 plugin=reference -o {self.output}")
        self.assertEqual(self.problems(self.output)[0][0], "a\x7f\x01")
        self.text(f"trim {self.workload} {SMALL} plugin=reference -o {self.output}")
        self.text(self.again)
        self.assertEqual([row.items["name"] for row in read_toml(self.output).table_list("problem")], names)

    def test_a_set_can_go_down_a_pipe(self) -> None:
        self.assertIn(self.output.read_text(), self.text(f"trim {self.output} -o /dev/stdout"))

    def test_a_whole_number_past_64_bits_reads_back(self) -> None:
        words = f"{SMALL} plugin=reference alpha=12345678901234567890 beta=-9223372036854777856"
        self.text(f"trim {words} -o {self.output}")
        self.assertEqual(self.problems(self.output), self.problems(words))


@needs_gemm
class Trimming(FileTest):
    def trim(self, words: str, code: int = 0) -> list[dict[str, Any]]:
        return self.rows(f"trim {words} -o {self.output}", code)

    def test_exact_keeps_the_choices_alone(self) -> None:
        rows = self.trim(f"{LAYER} m=16,4096 --exact")
        self.assertEqual(read_kernel_set(self.output).lists, {90: {row["kernel"] for row in rows}})

    @needs_hopper_code
    def test_other_sizes_still_run(self) -> None:
        self.trim(LAYER)
        kept = read_kernel_set(self.output).lists[90]
        # A kernel that cannot win in this build is offered only to a pin.
        for row in self.rows(f"explain {LAYER} m=1,33,100000 n=4096,5 k=4096,3 kernel=*_sm90_* --device sm_90"):
            offered = {verdict.get("kernel") for verdict in row["candidates"] + row["declined"]}
            self.assertTrue(kept & offered, row["problem"])

    def test_a_set_is_its_own_workload(self) -> None:
        self.trim(f"{self.workload} alpha=-0.25 bias=f32 row_scale=true")
        self.assertEqual(
            self.problems(self.output), self.problems(f"{self.workload} alpha=-0.25 bias=f32 row_scale=true")
        )
        self.assertEqual(
            [row.items.get("count") for row in read_toml(self.output).table_list("problem")], [3, None, None]
        )
        text = self.output.read_text()
        self.trim(str(self.output))
        self.assertEqual(self.output.read_text(), text)

    def test_a_comment_beside_an_any_shape_kernel_is_kept_once(self) -> None:
        self.trim(LAYER)
        text = self.output.read_text().replace("# any shape", "# any shape  # checked", 1)
        self.assertIn("# checked", text)
        self.output.write_text(text)
        self.trim(str(self.output))
        self.assertEqual(self.output.read_text(), text)

    def test_a_tuning_file_gives_the_devices_and_the_winners(self) -> None:
        (row,) = self.rows(f"explain {LAYER} --device sm_90")
        other = next(c for c in row["candidates"] + row["declined"] if c.get("kernel", row["kernel"]) != row["kernel"])
        tuning = self.workload.with_name("tuned.toml")
        tuning.write_text(f"""{TUNED_HOPPER}
            [[device.winners]]
            problem = "{LAYER}"
            plugin = "{other["plugin"]}"
            kernel = "{other["kernel"]}"
            variant = {other["variant"]}
        """)
        for devices in ("", "--device sm_90"):
            self.trim(f"{LAYER} --exact --tuning {tuning} {devices}")
            self.assertEqual(read_kernel_set(self.output).lists, {90: {other["kernel"]}})

    def test_an_unserved_problem_fails_and_the_rest_are_kept(self) -> None:
        rows = self.trim(f"{LAYER} kernel=gemm_sm90_* --device sm_80,sm_90", code=1)
        self.assertEqual([(row["device"], row["status"]) for row in rows], [("sm_80", "unsupported"), ("sm_90", "ok")])
        self.assertIn(rows[1]["kernel"], read_kernel_set(self.output).lists[90])

    def test_only_a_kernel_set_is_overwritten(self) -> None:
        for text in ("version = 1\n# kernels to try\n", self.workload.read_text()):
            self.output.write_text(text)
            self.trim(LAYER, code=2)
            self.assertEqual(self.output.read_text(), text)
        for text in ("", 'version = 1\n  kernels=["gone"]\n', '[kernels]\nsm_90 = ["gone"]\n'):
            self.output.write_text(text)
            self.trim(LAYER)
            self.assertTrue(read_kernel_set(self.output).lists[90])

    def test_bad_input_writes_nothing(self) -> None:
        for words in ("--device cpu", "--device sm_91", "--tuning absent.toml"):
            self.trim(f"{LAYER} {words}", code=2)
        self.assertFalse(self.output.exists())
