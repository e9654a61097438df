"""Runs the commands of docs/shipping.md as they are written, then tries the tree that they make."""

import re
import shlex
import shutil
import unittest

from gen.files import SOURCE_ROOT
from tests.build.commands import MESON, PLUGINS, MovedTreeCase, run
from tests.support.archs import needs_hopper_code

NEEDED = {"gemm_simt", "gemm_tensorop", "cpu", "reference", "conv"}


@unittest.skipUnless(NEEDED <= PLUGINS, f"needs the plugins {', '.join(sorted(NEEDED))}")
@needs_hopper_code
class GuideTest(MovedTreeCase):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        sources = cls.folder / "sources"
        sources.mkdir()
        for entry in SOURCE_ROOT.iterdir():
            if entry.name.startswith("meson") or (entry.is_dir() and not entry.name.startswith((".", "build"))):
                (sources / entry.name).symlink_to(entry)

        guide = (SOURCE_ROOT / "docs/shipping.md").read_text(encoding="utf-8").partition("\n## Ready sets")[0]
        this_meson = f'meson() {{ command {shlex.join(MESON)} "$@"; }}\n'
        script = this_meson + "".join(re.findall(r"(?s)```sh\n(.*?)```", guide))
        run("bash", "-eux", "-c", script, cwd=sources, KREG=cls.tree)

    def trimmed_kreg(self, *arguments: str, succeeds: bool = True) -> str:
        return run("build-app/tools/kreg", *arguments, succeeds=succeeds, cwd=self.folder / "sources")

    def test_the_build_holds_just_the_set(self) -> None:
        built = re.findall(r'"gemm_\w+", "kernel": "(gemm_\w+)", "built": true', self.trimmed_kreg("list", "--json"))
        chosen = re.findall(r'"(gemm_sm\w+)"', (self.folder / "sources/kernels.toml").read_text())
        self.assertTrue(built)
        self.assertCountEqual(built, chosen)

    def test_a_new_size_is_served_and_a_new_type_says_what_to_add(self) -> None:
        [arch] = re.findall(r"kernels\.(sm_\d+)", (self.folder / "sources/kernels.toml").read_text())
        self.trimmed_kreg("explain", "seen.toml", "m=1,77,5000", "--device", arch)
        refusal = self.trimmed_kreg(
            "explain", "type=f64", "m=9", "n=9", "k=9", "--device", arch, "--json", succeeds=False
        )
        self.assertRegex(refusal, r"build with gemm_\w+ in -Dkernels")

    def test_a_plugin_of_another_build_can_be_dropped_in(self) -> None:
        shipped = self.folder / "sources/ship"
        self.assertNotIn("conv: ", run(shipped / "bin/kreg", "list"))
        for name in ("libkreg_conv.so", "conv.toml"):
            shutil.copy(self.libdir / "kreg" / name, shipped / "lib/kreg")
        self.assertRegex(run(shipped / "bin/kreg", "list"), r"conv: \d+ of")
