"""Each way that a host finds kreg, and a plugin that is built apart from it. The examples check their own results."""

import re
import shutil
import unittest

from gen.files import SOURCE_ROOT
from tests.build.commands import MESON, MovedTreeCase, run

EXAMPLES = SOURCE_ROOT / "examples"

COPYING_HOST = """
#include <cstdio>
#include <cstring>
#include <kreg/kreg.hpp>
int main() {
  struct { kreg::Problem problem; unsigned char beyond[256]; } copy;
  std::memset(copy.beyond, 0x55, sizeof copy.beyond);
  copy.problem = *kreg::Workload::open({"m=2 n=3 k=4"})[0].problem;
  std::puts(kreg::to_words(kreg::resolve(copy.problem)).c_str());
}
"""


class HostsTest(MovedTreeCase):
    def build_with_meson(self, example: str) -> None:
        folder = self.folder / example
        run(*MESON, "setup", folder, EXAMPLES / example, f"--pkg-config-path={self.libdir / 'pkgconfig'}")
        run(*MESON, "compile", "-C", folder)

    @unittest.skipUnless(shutil.which("cmake"), "needs cmake")
    def test_cmake(self) -> None:
        folder = self.folder / "cmake"
        run("cmake", "-S", EXAMPLES / "cmake", "-B", folder, f"-DCMAKE_PREFIX_PATH={self.tree}", "-GNinja")
        run("cmake", "--build", folder)
        self.assertIn("14 0 / 20 0", run(folder / "host"))

    def test_meson(self) -> None:
        self.build_with_meson("meson")
        self.assertIn("12 16 / 24 28", run(self.folder / "meson/host"))

    def test_a_meson_subproject(self) -> None:
        shutil.copytree(EXAMPLES, self.folder / "examples")
        project = self.folder / "examples/meson"
        (project / "subprojects").mkdir()
        (project / "subprojects/kreg").symlink_to(SOURCE_ROOT)
        run(*MESON, "setup", "build", "--force-fallback-for=kreg", "--buildtype=plain", cwd=project)
        run(*MESON, "compile", "-C", "build", cwd=project)
        self.assertIn("12 16 / 24 28", run(project / "build/host"))

    def test_dlopen(self) -> None:
        host = self.folder / "dlopen"
        run("cc", f"-I{self.tree / 'include'}", EXAMPLES / "dlopen.c", "-o", host, "-ldl")
        self.assertIn("gemm", run(host, self.libdir / "libkreg.so.0"))

    def test_a_host_built_before_keys_were_added(self) -> None:
        headers = self.folder / "older"
        shutil.copytree(self.tree / "include", headers)
        header = headers / "kreg/problem.h"
        older, cuts = re.subn(r"(?s)  int64_t ranks .*?(?=} kreg_problem;)", "", header.read_text())
        self.assertEqual(cuts, 1)
        header.write_text(older)
        (headers / "host.cpp").write_text(COPYING_HOST)
        run("c++", "-std=c++20", "-I.", "host.cpp", f"-L{self.libdir}", "-lkreg", cwd=headers)
        self.assertEqual(run(headers / "a.out", LD_LIBRARY_PATH=self.libdir), "op=gemm type=f16 m=2 n=3 k=4\n")

    def test_a_plugin_built_out_of_tree_conforms(self) -> None:
        self.build_with_meson("plugin")
        report = self.kreg("check", "mine", "--device", "cpu", "--path", self.folder / "plugin")
        self.assertRegex(report, r"ok +mine_f32: [1-9]\d* served")

        for name in ("libmine.so", "mine.toml"):
            shutil.copy(self.folder / "plugin" / name, self.libdir / "kreg")
            self.addCleanup((self.libdir / "kreg" / name).unlink)
        self.assertIn("mine: loaded", self.kreg("doctor"))
