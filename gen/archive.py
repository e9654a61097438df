"""Packs a plugin's fatbins with the program in gen/pack."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from gen.cache import Cache, Result
from gen.files import GenError


def pack(packer: Path, fatbins: Sequence[Path]) -> bytes:
    command = [path.resolve() for path in (packer, *fatbins)]
    cache = Cache([str(path) for path in command])
    result = cache.fetch()
    if result is None:
        process = subprocess.run(command, capture_output=True, check=False)
        if process.returncode != 0:
            raise GenError(f"{packer} failed: {process.stderr.decode(errors='replace')}")
        result = Result(command, process.stdout, log="", seconds=0)
        cache.store(result)
    return result.output
