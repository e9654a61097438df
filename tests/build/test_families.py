"""What holds between the families, their kernels and the ready sets."""

import json
import re
import unittest

from gen.files import SOURCE_ROOT, read_toml
from scripts.sample import read_families
from tests.build.commands import BUILD_ROOT, PLUGINS, run
from tests.support.archs import needs_hopper_code

FAMILIES = read_families()


class FamiliesTest(unittest.TestCase):
    def test_an_edit_to_a_family_rebuilds_no_other_plugin(self) -> None:
        users: dict[str, set[str]] = {family.name: set() for family in FAMILIES if family.name in PLUGINS}
        for record in run("ninja", "-C", BUILD_ROOT, "-t", "deps").split("\n\n"):
            target, _, inputs = record.partition(": #deps")
            for name, found in users.items():
                if f"/plugins/{name}/" in inputs and not target.startswith("tests/"):
                    found.add(re.sub(r"^plugins/(?:libkreg_)?(\w+)\..*", r"\1", target))
        self.assertEqual(users, {name: {name} for name in users})

    def test_the_any_shape_kernels_keep_their_names(self) -> None:
        for family in FAMILIES:
            self.assertLessEqual(family.any_shape, {kernel.name for kernel in family.kernels})

    @unittest.skipUnless({family.name for family in FAMILIES} <= PLUGINS, "needs every family")
    @needs_hopper_code
    def test_the_ready_sets_are_current(self) -> None:
        report = run(SOURCE_ROOT / "scripts/make-sets", BUILD_ROOT / "tools/kreg", "--check")
        checked = set(re.findall(r"(?m)^(\w+), sm_90", report))
        self.assertEqual(checked, {path.stem for path in (SOURCE_ROOT / "configs/sets").glob("*.toml")})

    @unittest.skipUnless({"gemm_simt", "gemm_tensorop"} <= PLUGINS, "needs the GEMM families")
    @needs_hopper_code
    def test_the_demonstration_runs_on_the_set_that_it_builds(self) -> None:
        script = (SOURCE_ROOT / "scripts/run").read_text(encoding="utf-8")
        (path,) = re.findall(r"-Dkernel_set=([\w/.]+)", script)
        (product,) = re.findall(r"llama_product=\((.*)\)", script)
        kernels = read_toml(SOURCE_ROOT / path).table("kernels")
        for device in ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_120"):
            report = run(BUILD_ROOT / "tools/kreg", "explain", "--json", "--device", device, *product.split())
            serving = {candidate["kernel"] for candidate in json.loads(report)["candidates"]}
            self.assertTrue(serving & set(kernels.strings(device)), device)
