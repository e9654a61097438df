"""The Meson options, by what configuring says. Nothing is compiled."""

import os
import subprocess
import unittest

from gen.files import SOURCE_ROOT
from gen.nvcc import stops_at_ampere
from gen.rows import read_plugin
from tests.build.commands import MESON, run
from tests.gen.toy import ToyCase

NVCC = os.environ["NVCC"]
needs_nvcc = unittest.skipUnless(NVCC and not stops_at_ampere(NVCC), "needs nvcc 12.4 or later")


class OptionsTest(ToyCase):
    def configure(self, *options: str, succeeds: bool = True) -> str:
        build, path = self.folder / "build", f"{self.folder}:{os.environ['PATH']}"
        return run(*MESON, "setup", build, SOURCE_ROOT, "-Dtests=disabled", *options, succeeds=succeeds, PATH=path)

    def stand_in_for_nvcc(self, script: str) -> None:
        self.write("nvcc", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def test_an_unknown_plugin_is_refused(self) -> None:
        self.assertRegex(self.configure("-Dplugins=gem", succeeds=False), 'there is no "gem".*reference')

    def test_a_glob_that_matches_nothing_is_refused(self) -> None:
        self.assertIn('"gem_*" matches no kernel', self.configure("-Dkernels=gem_*", succeeds=False))

    def test_a_misspelt_cuda_archs_is_refused(self) -> None:
        for name in ("cuda_arch", "cuda_architectures"):
            self.assertIn(f"there is no option {name}; did you mean", self.configure(f"-D{name}=80", succeeds=False))

    def test_a_misspelt_cuda_archs_can_be_cleared(self) -> None:
        self.assertIn("GPU architectures", self.configure("-Dcuda_arch=", "-Dcuda=disabled", "-Dpython=disabled"))

    def test_a_family_cannot_be_had_without_cuda(self) -> None:
        output = self.configure("-Dplugins=gemm_tensorop", "-Dcuda=disabled", succeeds=False)
        self.assertIn("gemm_tensorop needs the CUDA Toolkit", output)

    def test_an_nvcc_without_cpp20_counts_as_none(self) -> None:
        self.stand_in_for_nvcc("echo unknown standard >&2; exit 1")
        self.assertRegex(self.configure("-Dcuda=enabled", succeeds=False), "ERROR: .*CUDA 12.0.*unknown standard")
        output = self.configure("-Dcuda=auto")
        self.assertRegex(output, "WARNING: .*CUDA 12.0")
        self.assertRegex(output, "gemm_tensorop *: not built")

    @needs_nvcc
    def test_an_early_nvcc_stops_at_ampere(self) -> None:
        self.stand_in_for_nvcc(f'[ "$1" = --version ] && echo release 12.0 || exec "{NVCC}" "$@"')
        self.assertIn("for 75,80,86; later ones need", self.configure("-Dcuda_archs=90", succeeds=False))
        output = self.configure("-Dcuda_archs=")
        self.assertIn("WARNING: before CUDA 12.4", output)
        self.assertRegex(output, "GPU architectures *: (75|80|86)")

    @needs_nvcc
    def test_a_toolkit_needs_no_root_folder(self) -> None:
        self.stand_in_for_nvcc(f'[ "$1" = --dryrun ] || exec "{NVCC}" "$@"')
        self.assertRegex(self.configure("-Dcuda_archs=90"), r"gemm_tensorop *: [1-9]\d* of")

    @needs_nvcc
    def test_a_kernel_set_prints_its_choice_and_warns_of_gone_names(self) -> None:
        family = read_plugin(SOURCE_ROOT / "configs/plugins/gemm_tensorop.toml")
        chosen, *others = (kernel.name for kernel in family.kernels if kernel.serves and 90 in kernel.archs)
        kernel_set = self.write("set.toml", f'version = 1\nkernels = ["{chosen}", "gone"]')
        output = self.configure(f"-Dkernel_set={kernel_set}", "-Dcuda_archs=90")
        self.assertRegex(output, "WARNING: .*set.toml: .* gone")
        self.assertEqual(set(output.split()) & {chosen, *others}, {chosen})

    @needs_nvcc
    def test_ptx_is_compiled_unless_left_out(self) -> None:
        for options, has_ptx in (["-Dcuda_archs=90"], True), (["--reconfigure", "-Dptx=false"], False):
            self.configure("-Dplugins=dwconv", *options)
            rules = (self.folder / "build/build.ninja").read_text()
            self.assertIn("code=sm_90", rules)
            self.assertEqual("code=compute_90" in rules, has_ptx)

    @needs_nvcc
    def test_cuda_archs_is_heard_and_remembered(self) -> None:
        self.assertRegex(self.configure("-Dcuda_archs=80,75"), "GPU architectures *: 75,80\n")
        self.assertRegex(self.configure("--reconfigure"), "GPU architectures *: 75,80\n")
        self.assertRegex(self.configure("--reconfigure", "-Dcuda_archs=86"), "GPU architectures *: 86\n")
        run(*MESON, "configure", self.folder / "build", "-Dcuda_archs=89")
        self.assertRegex(self.configure("--reconfigure"), "GPU architectures *: 89\n")

    @needs_nvcc
    def test_a_change_of_cuda_archs_is_never_ignored(self) -> None:
        confirm = ("ninja", "-C", self.folder / "build", "plugins/cuda_archs.confirmed")
        self.configure("-Dcuda_archs=86")
        run(*confirm)
        run(*MESON, "configure", self.folder / "build", "-Dcuda_archs=89")
        build = subprocess.run(confirm, capture_output=True, text=True, check=False)
        self.assertRegex(build.stdout, "cuda_archs has changed" if build.returncode else "GPU architectures *: 89\n")
