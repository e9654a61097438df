"""What shows only in a whole process: its exit, and its record."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SETUP = """
import itertools, threading, time
import kreg, numpy as np
a = np.ones((48, 48), np.float32)
"""


def run(program: str, **environment: str) -> None:
    command = [sys.executable, "-c", SETUP + program]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=300, check=False)
    assert process.returncode == 0, process.stderr.decode()


DAEMONS = {
    "running": "kreg.matmul(a, a)",
    "planning": "kreg.matmul(a, a, alpha=i)",
    "communicating": "rank.all_reduce(a)",
    "registering": "rank.register(a); rank.deregister(a)",
    "joining and leaving": "kreg.Communicator.create_all(['cpu'] * 2)",
    "waiting for a peer": "kreg.Communicator(kreg.Communicator.new_id('cpu'), 0, 2, 'cpu')",
}


@pytest.mark.parametrize("activity", DAEMONS)
def test_the_interpreter_exits_under_a_daemon_thread(activity: str) -> None:
    run(f"""
(rank,) = kreg.Communicator.create_all(["cpu"])
started = threading.Event()

def serve():
    for i in itertools.count():
        started.set()
        {DAEMONS[activity]}

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)  # so that the daemon asks for the GIL while the interpreter exits

time.slow_to_go = SlowToGo()
threading.Thread(target=serve, daemon=True).start()
started.wait()
time.sleep(0.05)
""")


def counts_after(program: str, folder: Path) -> list[int]:
    record = folder / "record.toml"
    run(program, KREG_RECORD=str(record))
    return sorted(map(int, re.findall(r"count = +(\d+)", record.read_text(encoding="utf-8"))))


def test_a_record_counts_the_calls_on_arrays(tmp_path: Path) -> None:
    program = """
out, x = np.empty_like(a), a[None, None]
for _ in range(73):
    kreg.matmul(a, a, out=out)
for _ in range(5):
    kreg.conv(x, x, out=out[None, None, :1, :1])
kreg.matmul(a[:2], a)
"""
    assert counts_after(program, tmp_path) == [1, 5, 73]


def test_a_record_counts_the_calls_of_layers(tmp_path: Path) -> None:
    pytest.importorskip("torch")
    program = """
import kreg.torch, torch
layer, x = kreg.torch.Linear(8, 4), torch.ones(2, 8)
for _ in range(7):
    y = layer(x)
for _ in range(3):
    y.backward(torch.ones(2, 4), retain_graph=True)
"""
    assert counts_after(program, tmp_path) == [3, 7]
