"""An installed tree works wherever it is moved."""

import shlex

from gen.files import SOURCE_ROOT
from tests.build.commands import BUILD_ROOT, PLUGINS, MovedTreeCase, install, run


class MovedTreeTest(MovedTreeCase):
    tree_name = "déjà vu à Zürich"

    def test_it_finds_every_plugin_in_its_new_place(self) -> None:
        self.assertEqual(self.kreg("list", "--json"), run(BUILD_ROOT / "tools/kreg", "list", "--json"))
        doctor = self.kreg("doctor")
        self.assertIn(str(self.tree), doctor)
        self.assertNotIn(str(BUILD_ROOT), doctor)

    def test_it_computes(self) -> None:
        output = self.kreg("run", "--device", "cpu", "--json", "op=gemm", "type=f32", "m=33", "n=17", "k=9")
        self.assertRegex(output, '"status": ?"ok"')

    def test_it_has_the_workloads(self) -> None:
        self.assertTrue((self.tree / "share/kreg/workloads/gemm_large.toml").is_file())

    def test_a_c_host_builds_through_pkg_config(self) -> None:
        [description] = self.tree.glob("**/pkgconfig/kreg.pc")
        # pkg-config quotes accented paths badly, so it is asked from inside the tree.
        folder = description.parent
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "./kreg.pc", cwd=folder))
        source = SOURCE_ROOT / "examples/conv.c"
        run("cc", source, "-o", self.tree / "host", *flags, f"-Wl,-rpath,{folder.parent}", cwd=folder)
        self.assertTrue(run(self.tree / "host"))

    def test_a_plugin_exports_one_symbol(self) -> None:
        libraries = list(self.tree.glob("**/kreg/libkreg_*.so"))
        self.assertTrue(libraries)
        for library in libraries:
            self.assertEqual(run("nm", "--dynamic", "--defined-only", library).split()[2::3], ["kreg_plugin_entry"])

    def test_each_plugin_installs_alone_by_its_tag(self) -> None:
        for name in PLUGINS:
            install(self.folder / name, "--tags", name)
            files = {path.name for path in (self.folder / name).rglob("*") if path.is_file()}
            self.assertEqual(files, {f"libkreg_{name}.so", f"{name}.toml"})
