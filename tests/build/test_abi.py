"""Hosts and plugins that were built against an earlier release must keep working.

A release may add lines to abi.txt and raise a struct's size there, and nothing else. A new field lies at or past the
struct's earlier size, not in its padding. `python3 -m tests.build.abi` prints the lines.
"""

import re
import unittest
from pathlib import Path

from tests.build import abi
from tests.build.commands import BUILD_ROOT, run


class AbiTest(unittest.TestCase):
    maxDiff = None

    def test_layouts_constants_and_prototypes_are_frozen(self) -> None:
        frozen = Path(__file__).with_name("abi.txt").read_text(encoding="utf-8").splitlines()
        for language in abi.COMPILERS:
            with self.subTest(language):
                self.assertEqual(abi.listing(language), frozen)

    def test_the_core_exports_what_its_headers_declare_and_no_more(self) -> None:
        declared = set(re.findall(r"(kreg_\w+)\(", " ".join(abi.prototypes()))) - {"kreg_plugin_entry"}
        symbols = run("nm", "--dynamic", "--defined-only", BUILD_ROOT / "core/libkreg.so.0")
        self.assertEqual(set(symbols.split()[2::3]), declared)
