"""Runs Meson and what it built, as a user would."""

import os
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

MESON = shlex.split(os.environ["MESONINTROSPECT"])[:-1]
BUILD_ROOT = Path(os.environ["BUILD_ROOT"])
PLUGINS = set(os.environ["PLUGINS"].split())  # of that build


def run(*command: str | Path, succeeds: bool = True, cwd: Path | None = None, **variables: str | Path) -> str:
    """Returns the standard output, having checked the exit status."""
    unwanted = ("KREG_PATH", "KREG_CONFIG", "KREG_RECORD", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    environment |= {name: str(value) for name, value in variables.items()}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    if (process.returncode == 0) != succeeds:
        raise AssertionError(f"{command} exited with {process.returncode}:\n{process.stdout}{process.stderr}")
    return process.stdout


def install(stage: Path, *options: str) -> None:
    run(*MESON, "install", "-C", BUILD_ROOT, "--no-rebuild", "--destdir", stage, *options)


class MovedTreeCase(unittest.TestCase):
    """The build, installed and then moved to `tree`."""

    tree_name = "moved"
    folder: Path
    tree: Path
    libdir: Path

    @classmethod
    def setUpClass(cls) -> None:
        temporary = tempfile.TemporaryDirectory()
        cls.addClassCleanup(temporary.cleanup)
        cls.folder = Path(temporary.name).resolve()
        install(cls.folder / "stage")
        [program] = cls.folder.glob("stage/**/bin/kreg")
        cls.tree = program.parent.parent.rename(cls.folder / cls.tree_name)
        [core] = cls.tree.glob("lib*/**/libkreg.so.0")
        cls.libdir = core.parent

    def kreg(self, *arguments: str | Path) -> str:
        return run(self.tree / "bin/kreg", *arguments, cwd=Path("/"))
