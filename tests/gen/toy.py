"""A small family, in a folder of its own for each test."""

import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from gen.rows import Plugin, read_plugin

HEAD = """
version = 1
name = "toy"
operations = ["gemm"]
"""

FORM = """
[forms.product]
name = "toy_${type}_${tile}[_c${cluster}]"
shard = "${type}"
arch = "${arch}"
device_header = "toy/product.cuh"
kernel = "Product"
host_header = "toy/rows.hpp"
config_type = "Config"
config = "{KREG_TYPE_${TYPE}, ${tile_m}, ${bytes}, ${cluster}}"
serves = "op=gemm type=${type}"
fallback = "toy_${type}_16"
needless_on = "${needless_on}"
defaults = { cluster = 1, arch = "75", bytes = 4, needless_on = "" }
"""

HELPER = """
[forms.finish]
name = "finish"
shard = "helpers"
arch = "75"
device_header = "toy/finish.cuh"
kernel = "Finish"
host_header = "toy/rows.hpp"
config_type = "Config"
config = "{}"
helper = true
rows = [{}]
"""


class ToyCase(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="kreg test ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        environment = mock.patch.dict(os.environ, XDG_CACHE_HOME=str(self.folder / "cache"), KREG_BUILD_CACHE="1")
        environment.start()
        self.addCleanup(environment.stop)

    def write(self, name: str, text: str) -> Path:
        """Dates the file in the past, so that any later write shows in its time stamp."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        os.utime(path, (0, 0))
        return path

    def plugin(self, rows: str, *, top: str = "", rest: str = "") -> Plugin:
        return read_plugin(self.write("toy.toml", f"{HEAD}{top}\n{FORM}rows = [{rows}]\n{rest}"))
