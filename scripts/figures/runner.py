"""Runs measurements, and leaves each result in a file of its name.

Several processes run at once, since starting one and compiling cuDNN's engines take far longer than timing does. A lock
gives each the GPU alone while it times.
"""

import itertools
import json
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gen.files import SOURCE_ROOT
from scripts.figures.measurements import DRAWN, NO_STEM, RESNET, Measurement, Needs


def make_workloads(folder: Path) -> None:
    for name, words in DRAWN.items():
        generate = [sys.executable, "-m", "scripts.random_workload", *words.split()]
        (folder / name).write_bytes(subprocess.check_output(generate, cwd=SOURCE_ROOT))
    lines = (SOURCE_ROOT / RESNET).read_text(encoding="utf-8").splitlines(keepends=True)
    (folder / NO_STEM).write_text("".join(line for line in lines if '"stem"' not in line), encoding="utf-8")


class Runner:
    """A process gets `timeout` seconds, and all of them together get `budget`."""

    def __init__(self, folder: Path, jobs: int, timeout: float, budget: float) -> None:
        self._folder = folder
        self._jobs = jobs
        self._timeout = timeout
        self._started = time.monotonic()
        self._deadline = self._started + budget
        self._finishing = threading.Lock()
        (folder / "shards").mkdir(parents=True, exist_ok=True)

    def run(self, measurements: Mapping[str, Measurement]) -> list[str]:
        """Skips the results and shards that the folder has, and returns the names that it still lacks."""
        wanted = {name: each for name, each in measurements.items() if not (self._folder / name).exists()}
        shards = [(name, each, shard) for name, each in wanted.items() for shard in range(each.shards)]
        pool = ThreadPoolExecutor(self._jobs)
        try:
            for future in [pool.submit(self._measure, *job) for job in shards if job[1].needs is Needs.TURNS_ON_GPU]:
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)
        for job in shards:
            if job[1].needs is not Needs.TURNS_ON_GPU:
                self._measure(*job)
        return [name for name in wanted if not (self._folder / name).exists()]

    def _measure(self, name: str, measurement: Measurement, shard: int) -> None:
        paths = [self._folder / f"shards/{name}.{index}-of-{measurement.shards}" for index in range(measurement.shards)]
        words = [str(self._folder / w) if w in (*DRAWN, NO_STEM) else w for w in shlex.split(measurement.command)]
        if measurement.needs is Needs.TURNS_ON_GPU:
            words += [f"--lock={self._folder / 'gpu.lock'}", f"--shard={shard}/{measurement.shards}"]
        with self._finishing:
            needed = not paths[shard].exists() and not (self._folder / name).exists()
        if needed:
            self._execute(words, paths[shard])
        with self._finishing:
            if all(path.exists() for path in paths):
                self._join(paths, self._folder / name)

    def _execute(self, words: list[str], result: Path) -> None:
        started = time.monotonic()
        limit = min(self._timeout, self._deadline - started)
        if limit <= 0:
            return
        unfinished = _unfinished(result)
        try:
            with unfinished.open("wb") as output:
                done = subprocess.run(
                    words, cwd=SOURCE_ROOT, stdout=output, stderr=subprocess.PIPE, timeout=limit, check=False
                )
            sys.stderr.write(done.stderr.decode(errors="replace"))
            # A row that is not served gives status 1 and no message. It is a result too: the tables show it.
            unserved = _unserved_rows(unfinished) if done.returncode == 1 and not done.stderr else []
            if not unserved:
                done.check_returncode()
            unfinished.rename(result)
            outcome = "done" + "".join(f", but {name} is not served" for name in unserved)
        except subprocess.TimeoutExpired:
            outcome = "OUT OF TIME"
        except subprocess.CalledProcessError as error:
            outcome = f"FAILED with status {error.returncode}"
        except OSError as error:
            outcome = f"FAILED: {error}"
        now = time.monotonic()
        with self._finishing:
            print(f"{result.name}: {outcome}, {now - started:.0f} s, at {now - self._started:.0f} s", flush=True)

    @staticmethod
    def _join(shards: list[Path], result: Path) -> None:
        """Shards take rows in turn, so taking their lines in turn restores the order."""
        turns = itertools.zip_longest(*(path.read_bytes().splitlines(keepends=True) for path in shards), fillvalue=b"")
        _unfinished(result).write_bytes(b"".join(itertools.chain.from_iterable(turns)))
        _unfinished(result).rename(result)
        for path in shards:
            path.unlink()


def _unserved_rows(output: Path) -> list[str]:
    """Empty if the output is not rows of JSON, or if one of them is wrong."""
    try:
        rows = [row for row in map(json.loads, output.read_bytes().splitlines()) if row["status"] != "ok"]
    except (ValueError, TypeError, KeyError):
        return []
    return [row["name"] for row in rows] if all(row["status"] == "unsupported" for row in rows) else []


def _unfinished(result: Path) -> Path:
    return result.with_name(f"{result.name}.unfinished")
