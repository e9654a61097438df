import os
import subprocess
import sys
import unittest
from unittest import mock

from gen import emit
from gen.archs import ArchRange, Target, choose_targets, code_for, parse_targets
from gen.files import SOURCE_ROOT, GenError, read_toml
from gen.selection import KernelSet, Trim, read_kernel_set, select_host_shards, select_shards
from tests.gen.toy import HELPER, ToyCase

ROWS = '{ type = ["f16", "s8"], tile = ["8", "16"] }'
HOPPER = [Target(90, 90)]
EMPTY = KernelSet({0: frozenset()})


class ArchsTest(unittest.TestCase):
    def test_code_follows_from_the_row_and_the_targets(self) -> None:
        for row, targets, expected in [
            ("75", "90,75,80", ["sm_75", "sm_80", "sm_90", "compute_90"]),
            ("75", "80,90,120", ["sm_80", "sm_90", "sm_120", "compute_90", "compute_120"]),
            ("80", "75,86", ["sm_86", "compute_86"]),
            ("90a", "80,90,120", ["sm_90a"]),
            ("75-89", "75,80,90", ["sm_75", "sm_80"]),
            ("75-89", "75", ["sm_75", "compute_75"]),
            ("75-89", "87", ["sm_87", "compute_87"]),
            ("75", "75on90", ["sm_75", "compute_75"]),
            ("90a", "75on90", None),
            ("75-89", "90", None),
            ("75", "none", None),
        ]:
            with self.subTest(row=row, targets=targets):
                code = code_for(ArchRange.parse(row), parse_targets(targets.split(",")))
                self.assertEqual(code.manifest_names() if code else None, expected)

    def test_a_build_for_arm_serves_a_tegra_through_ptx(self) -> None:
        for row, targets, expected in [
            ("75", "80,90", (80, 90)),
            ("75-89", "75,80,86,90", (86,)),
            ("75", "90,100,120", (100, 120)),
            ("90a", "80,90", ()),
            ("75-87", "80,87", ()),
        ]:
            with self.subTest(row=row, targets=targets):
                code = code_for(ArchRange.parse(row), parse_targets(targets.split(",")), "aarch64")
                self.assertEqual(code.ptx_archs if code else None, expected)

    def test_an_older_path_is_assembled_for_the_newer_gpu(self) -> None:
        code = code_for(ArchRange(75, 79), parse_targets(["75on90"]))
        self.assertEqual(code.nvcc_flags() if code else None, ["-gencode=arch=compute_75,code=sm_90"])

    def test_the_default_is_the_gpus_found_or_else_hopper(self) -> None:
        for found, expected in [([], [90]), ([80, 86], [80, 86]), ([120], [90])]:
            with self.subTest(found=found), mock.patch("gen.archs.installed_gpus", return_value=found):
                self.assertEqual([target.arch for target in choose_targets([], [75, 80, 86, 90])], expected)

    def test_a_set_for_other_gpus_gives_the_default(self) -> None:
        with mock.patch("gen.archs.installed_gpus", return_value=[]):
            self.assertEqual(choose_targets([], [75, 80, 90], made_for=[80, 90]), HOPPER)
            self.assertEqual(choose_targets([], [75, 80, 90], made_for=[75, 80]), parse_targets(["75", "80"]))

    def test_bad_targets_are_refused(self) -> None:
        for words, message in {
            "sm_90": "give numbers",
            "none,90": "none alone",
            "70": "oldest",
            "90on75": "older GPU",
            "75on90,90": "both",
            "81": "compiles for 75,90",
        }.items():
            with self.subTest(words), self.assertRaisesRegex(GenError, message):
                choose_targets(words.split(","), [70, 75, 90])


class TrimTest(ToyCase):
    def built(self, trim: Trim, top: str = "") -> list[str]:
        shards = select_shards(self.plugin(ROWS, top=top, rest=HELPER), trim, HOPPER)
        return [kernel.name for shard in shards for kernel in shard.kernels]

    def test_globs_and_names_add_up_and_exclusions_win(self) -> None:
        trim = Trim(globs=["*_f16_*"], excluded=["*_16"], kernel_set=KernelSet({0: frozenset(["toy_s8_8"])}))
        self.assertEqual(self.built(trim), ["toy_f16_8", "toy_s8_8", "finish"])

    def test_helpers_go_only_with_the_last_kernel(self) -> None:
        self.assertIn("finish", self.built(Trim(excluded=["finish"])))
        self.assertEqual(self.built(Trim(kernel_set=EMPTY)), [])

    def test_a_kernel_is_built_where_it_is_needless_only_if_it_is_picked(self) -> None:
        plugin = self.plugin('{ type = "f16", tile = "8", needless_on = 90 }')
        for trim, targets, expected in [
            (Trim(), ["90"], []),
            (Trim(), ["80", "90"], [["sm_80", "compute_80"]]),
            (Trim(), ["80on90"], [["sm_80", "compute_80"]]),
            (Trim(globs=["toy_*"]), ["90"], [["sm_90", "compute_90"]]),
        ]:
            shards = select_shards(plugin, trim, parse_targets(targets))
            self.assertEqual([shard.code.manifest_names() for shard in shards], expected)

    def test_a_plugin_may_be_exempt(self) -> None:
        self.assertEqual(len(self.built(Trim(kernel_set=EMPTY), top="trim = false")), 5)

    def test_an_idle_glob_is_an_error_and_a_gone_name_is_not(self) -> None:
        plugins = [self.plugin(ROWS)]
        with self.assertRaisesRegex(GenError, 'exclude_kernels: "toy" matches no kernel'):
            Trim(excluded=["toy"]).check(plugins, HOPPER)
        names = read_kernel_set(self.write("set.toml", 'version = 1\nkernels = ["toy_s8_8", "gone"]\nproblem = []'))
        self.assertEqual(Trim(kernel_set=names).check(plugins, HOPPER), ["no family that is built has gone"])

    def test_each_architecture_gets_its_own_list(self) -> None:
        text = 'version = 1\nkernels.sm_80 = ["toy_s8_8", "toy_s8_16"]\nkernels.sm_90 = ["toy_s8_8"]'
        trim = Trim(kernel_set=read_kernel_set(self.write("set.toml", text)))
        plugin = self.plugin(ROWS)
        shards = select_shards(plugin, trim, parse_targets(["80", "90"]))
        self.assertEqual(
            {kernel.name: shard.code.manifest_names() for shard in shards for kernel in shard.kernels},
            {"toy_s8_8": ["sm_80", "sm_90", "compute_90"], "toy_s8_16": ["sm_80", "compute_80"]},
        )
        self.assertEqual(self.built(trim), ["toy_s8_8", "finish"])
        self.assertIn("takes those for sm_80", trim.check([plugin], parse_targets(["86"]))[0])
        with self.assertRaisesRegex(GenError, "kreg trim --device sm_75"):
            trim.check([plugin], parse_targets(["75"]))

    def test_a_set_whose_problems_limit_the_workspace_keeps_the_fallbacks(self) -> None:
        for workload, added in [
            ("problem = [{ m = 8 }]", []),
            ("problem = [{ m = 8, max_workspace = 0 }]", ["toy_s8_16"]),
            ('problem = [{ m = 8 }]\ndefaults.split_mode = "serial"', ["toy_s8_16"]),
        ]:
            kernel_set = read_kernel_set(self.write("set.toml", f'version = 1\nkernels = ["toy_s8_8"]\n{workload}'))
            self.assertEqual(self.built(Trim(kernel_set=kernel_set)), ["toy_s8_8", *added, "finish"])

    def test_a_bad_set_is_refused(self) -> None:
        for text, message in {
            "version = 2\nkernels = []": "is 2, but this kreg reads version 1",
            "version = 1\nkernel = []": "kernel: unknown key",
            "version = 1\nkernels.hopper = []": "kernels.hopper: must be an architecture",
            "#" * (5 << 20): "larger than the limit of 4 MiB",
            "kernels = []\nproblem = " + "[" * 9 + "]" * 9: "nested deeper than the limit of 8",
            "kernels = " + "[" * 100_000: "nested deeper",
            "kernels = ['''\n''', {a" + ".a" * 1_000_000 + " = 1}]": "nested deeper",
        }.items():
            with self.subTest(message), self.assertRaisesRegex(GenError, message):
                read_kernel_set(self.write("set.toml", text))

    def test_dots_in_strings_and_comments_are_no_nesting(self) -> None:
        dots = "." * 20
        path = self.write("set.toml", f'kernels = ["a\\"{dots}", \'{dots}\']  # {dots}')
        self.assertEqual(read_kernel_set(path).lists, {0: {f'a"{dots}', dots}})

    def test_the_first_releases_set_keeps_its_meaning(self) -> None:
        self.assertEqual(
            read_kernel_set(SOURCE_ROOT / "tests/formats/v1/kernel_set.toml").lists,
            {
                80: {"gemm_sm80_mma_bf16_tn_128x128x32_st4"},
                90: {"gemm_sm90_wgmma_bf16_tn_128x256x64_st4", "gemm_sm90_wgmma_bf16_tn_128x128x64_st6"},
            },
        )

    def test_the_table_marks_the_any_shape_kernels(self) -> None:
        table = emit.host_table(self.plugin(ROWS, top='any_shape = ["toy_s8_8"]'), [])
        marks = [".any_shape = 1" in line for line in table.splitlines() if ".name =" in line]
        self.assertEqual(marks, [False, False, True, False])

    def test_trimming_removes_only_device_code(self) -> None:
        plugin = self.plugin(ROWS)
        table = emit.host_table(plugin, select_shards(plugin, Trim(globs=["toy_s8_8"]), HOPPER))
        entries = [line for line in table.splitlines() if ".name =" in line]
        self.assertEqual([line.endswith(".built = 1}, &shard_0},") for line in entries], [False, False, True, False])
        self.assertEqual(sum(line.endswith(".built = 0}, nullptr},") for line in entries), 3)


class HostRowsTest(ToyCase):
    def setUp(self) -> None:
        super().setUp()
        rows = '{ type = "f32", tile = "8", arch = "x86-64-v4" }, { type = "f32", tile = "4", arch = "any" }'
        self.toy = self.plugin(rows, rest="on_host = true")

    def test_each_level_gets_its_flags_and_the_lowest_links_first(self) -> None:
        flags = [shard.flags()[2:] for shard in select_host_shards(self.toy, Trim(), "x86_64")]
        self.assertEqual(flags, [[], ["-march=x86-64-v4"]])
        self.assertEqual(select_shards(self.toy, Trim(), HOPPER), [])

    def test_another_processor_builds_only_the_portable_rows(self) -> None:
        table = emit.host_table(self.toy, [], select_host_shards(self.toy, Trim(), "aarch64"))
        self.assertEqual([".built = 1" in line for line in table.splitlines() if ".name =" in line], [False, True])
        self.assertNotIn("void toy_f32_8(", table)

    def test_a_gpu_architecture_is_refused(self) -> None:
        with self.assertRaisesRegex(GenError, '"75" is not one of any, x86-64-v2'):
            self.plugin('{ type = "f32", tile = "8" }', rest="on_host = true")


class ExpandTest(ToyCase):
    def expand(self, *options: str) -> set[str]:
        """Returns the names of the files written."""
        for path in (self.folder / "out").glob("*"):
            os.utime(path, (0, 0))
        (self.folder / "out").mkdir(exist_ok=True)
        command = ["expand", f"--folder={self.folder / 'out'}", "--archs=80,90", str(self.folder / "toy.toml")]
        subprocess.run([sys.executable, "-B", "-m", "gen", *command, *options], cwd=SOURCE_ROOT, check=True)
        return {path.name for path in (self.folder / "out").iterdir() if path.stat().st_mtime != 0}

    def test_a_new_row_moves_no_other_shard(self) -> None:
        self.plugin(ROWS)
        self.assertEqual(self.expand(), {"toy.toml", "toy.table.cpp", "toy.f16.sm75.cu", "toy.s8.sm75.cu"})
        self.plugin('{ type = "s8", tile = "32" }, ' + ROWS)
        self.assertEqual(self.expand(), {"toy.table.cpp", "toy.s8.sm75.cu"})

    def test_the_manifest_and_the_table_of_an_arm_build_name_the_ptx_for_orin(self) -> None:
        self.plugin(ROWS)
        self.expand("--cpu-family=aarch64")
        manifest = read_toml(self.folder / "out/toy.toml")
        self.assertEqual(manifest.strings("architectures"), ["compute_80", "compute_90", "sm_80", "sm_90"])
        self.assertIn("shard_0_archs, 80, 0}", (self.folder / "out/toy.table.cpp").read_text())

    def test_a_build_without_ptx_claims_none(self) -> None:
        self.plugin(ROWS, rest=HELPER)
        self.expand("--no-ptx", "--cpu-family=aarch64")
        self.assertEqual(read_toml(self.folder / "out/toy.toml").strings("architectures"), ["sm_80", "sm_90"])
        self.assertIn("shard_0_archs, 0, 0}", (self.folder / "out/toy.table.cpp").read_text())

    def test_the_manifest_lists_the_code_held(self) -> None:
        self.plugin('{ type = "f16", tile = "8", arch = "90a" }', top='on_request = ["cuda"]', rest=HELPER)
        self.expand()
        manifest = read_toml(self.folder / "out/toy.toml")
        self.assertEqual(manifest.strings("architectures"), ["compute_90", "sm_80", "sm_90", "sm_90a"])
        self.assertEqual(manifest.strings("on_request"), ["cuda"])
        self.assertEqual(manifest.get("library", str), "libkreg_toy.so")
