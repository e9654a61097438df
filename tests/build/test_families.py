"""What holds between the families, their kernels and the ready sets."""

import re
import unittest

from gen.files import SOURCE_ROOT
from scripts.sample import read_families
from tests.build.commands import BUILD_ROOT, PLUGINS, run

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
    def test_the_ready_sets_are_current(self) -> None:
        report = run(SOURCE_ROOT / "scripts/make-sets", BUILD_ROOT / "tools/kreg", "--check")
        checked = set(re.findall(r"(?m)^(\w+), sm_90", report))
        self.assertEqual(checked, {path.stem for path in (SOURCE_ROOT / "configs/sets").glob("*.toml")})
