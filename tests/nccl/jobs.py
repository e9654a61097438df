"""Runs a job's ranks as processes under `kreg exec`. Their sockets stay on the loopback."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

SOURCE_ROOT = Path(__file__).resolve().parents[2]
KREG = Path(os.environ.get("KREG_PROGRAM", SOURCE_ROOT / "build-test/tools/kreg"))
OTHER_FOLDER = KREG.parents[1] / "tests/nccl"  # has other_nccl.c, built as libnccl.so.2
LOOPBACK_ONLY = {
    "NCCL_SOCKET_IFNAME": "=lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
}


class Ending(NamedTuple):
    code: int
    output: str


def run_job(
    module: str,
    job: str,
    size: int,
    folder: Path,
    variables: Callable[[int], dict[str, str]] = lambda rank: {},
    seconds: float = 120,
) -> list[Ending]:
    """Each rank runs the function `job` of the module. What is still running after `seconds` is killed."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NCCL_")}
    logs = [folder / f"rank{rank}.txt" for rank in range(size)]
    with contextlib.ExitStack() as stack:
        processes = []
        for rank, log in enumerate(logs):
            command = [str(KREG), "exec", "--only", "nccl", "--", sys.executable, "-B", "-m", f"tests.nccl.{module}"]
            process = subprocess.Popen(
                [*command, job, str(rank), str(size), str(folder)],
                cwd=SOURCE_ROOT,
                env=inherited | LOOPBACK_ONLY | variables(rank),
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        with contextlib.suppress(subprocess.TimeoutExpired):
            for process in processes:
                process.wait(seconds)
    return [Ending(process.returncode, log.read_text()) for process, log in zip(processes, logs, strict=True)]


def require_success(endings: list[Ending]) -> None:
    assert all(ending.code == 0 for ending in endings), "\n".join(ending.output for ending in endings)
