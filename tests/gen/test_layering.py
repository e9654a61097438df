"""The folders of plugins/ form layers: none includes, even by way of others, a folder that includes it."""

import graphlib
import re
import unittest
from collections import defaultdict
from pathlib import Path

PLUGINS = Path(__file__).resolve().parents[2] / "plugins"


def included_folders() -> dict[Path, set[Path]]:
    folders: dict[Path, set[Path]] = defaultdict(set)
    for source in PLUGINS.rglob("*.[ch]*"):
        folder = source.parent.relative_to(PLUGINS)
        for header in re.findall(r'^#include "(.+/.+)"', source.read_text(), re.MULTILINE):
            folders[folder] |= {Path(header).parent} - {folder}
    return folders


class Layering(unittest.TestCase):
    def test_no_folders_include_each_other(self) -> None:
        folders = included_folders()
        order = list(graphlib.TopologicalSorter(folders).static_order())
        self.assertLess(order.index(Path("common/sdk")), order.index(Path("common/plan")))
