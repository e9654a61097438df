"""Runs Meson and what it built, as a user would."""

import os
import shlex
import subprocess
from pathlib import Path

MESON = shlex.split(os.environ["MESONINTROSPECT"])[:-1]
BUILD_ROOT = Path(os.environ["BUILD_ROOT"])


def run(*command: str | Path, succeeds: bool = True, cwd: Path | None = None) -> str:
    """Returns the standard output, having checked the exit status."""
    environment = {name: value for name, value in os.environ.items() if name not in ("KREG_PATH", "LD_LIBRARY_PATH")}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    if (process.returncode == 0) != succeeds:
        raise AssertionError(f"{command} exited with {process.returncode}:\n{process.stdout}{process.stderr}")
    return process.stdout
