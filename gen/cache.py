"""A cache, by content, for the tools that ccache cannot wrap.

A command has a folder, with an entry for each state of the files that it read. Entries appear by rename and name
files relative to the source root, so any number of builds and checkouts can share them at once.
"""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gen.files import SOURCE_ROOT

ENTRIES_PER_COMMAND = 16
MAX_IDLE_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Result:
    inputs: list[Path]
    output: bytes
    log: str
    seconds: float


def cache_folder() -> Path | None:
    setting = os.environ.get("KREG_BUILD_CACHE")
    if setting == "0" or not (setting or shutil.which("ccache")):
        return None
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kreg"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _by_recent_use(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.json"), key=lambda entry: entry.stat().st_mtime_ns, reverse=True)


class Cache:
    """The results of one command. Make it before the command runs. A fault of the cache is only ever a miss."""

    def __init__(self, command: Sequence[str], root: Path = SOURCE_ROOT) -> None:
        folder = cache_folder()
        key = _digest("\0".join(command).replace(str(root), "<root>").encode())
        self._folder = folder / key if folder else None
        self._root = root
        self._started_ns = time.time_ns()
        self._digests: dict[str, str] = {}

    def fetch(self) -> Result | None:
        entries: list[Path] = []
        with contextlib.suppress(OSError):
            entries = _by_recent_use(self._folder) if self._folder else []
        for path in entries:
            with contextlib.suppress(OSError, ValueError, KeyError):
                entry = json.loads(path.read_bytes())
                if all(self._digest_of(name) == digest for name, digest in entry["inputs"].items()):
                    path.touch()
                    inputs = [self._root / name for name in entry["inputs"]]
                    return Result(inputs, bytes.fromhex(entry["output"]), entry["log"], entry["seconds"])
        return None

    def store(self, result: Result) -> None:
        if self._folder is None:
            return
        with contextlib.suppress(OSError):
            names = [str(p.relative_to(self._root) if p.is_relative_to(self._root) else p) for p in result.inputs]
            inputs = {name: self._digest_of(name) for name in names}
            # A file edited meanwhile may not be what the command read.
            if any(path.stat().st_mtime_ns >= self._started_ns for path in result.inputs):
                return
            entry = {"inputs": inputs, "output": result.output.hex(), "log": result.log, "seconds": result.seconds}
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as file:
                json.dump(entry, file)
            Path(file.name).replace(self._folder / f"{_digest(json.dumps(inputs).encode())}.json")
            self._evict(self._folder)

    def _digest_of(self, name: str) -> str:
        if name not in self._digests:
            self._digests[name] = _digest((self._root / name).read_bytes())
        return self._digests[name]

    @staticmethod
    def _evict(folder: Path) -> None:
        for entry in _by_recent_use(folder)[ENTRIES_PER_COMMAND:]:
            entry.unlink()
        for entry in folder.parent.glob("*/*.json"):
            if time.time() - entry.stat().st_mtime > MAX_IDLE_SECONDS:
                entry.unlink()
