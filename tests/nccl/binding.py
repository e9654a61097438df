"""libnccl through ctypes, as a C program would call it, for a rank that `run_job` has started."""

import ctypes
import os
import sys
import time
from ctypes import byref, c_int, c_void_p
from pathlib import Path
from typing import Any

from tests.dropin.binding import call

RANK, SIZE, FOLDER = int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
INT32, FLOAT32, E4M3 = 2, 7, 10
SUM, PROD, MAX, MIN, AVG = range(5)
INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR = 4, 5, 6

library = ctypes.CDLL("libnccl.so.2", os.RTLD_GLOBAL)
library.ncclGetLastError.restype = ctypes.c_char_p


class Id(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


class NcclError(Exception):
    pass


def nccl(name: str, *arguments: Any) -> None:
    if result := call(library, f"nccl{name}", *arguments):
        raise NcclError(result, library.ncclGetLastError(None).decode())


def refused(result: int, part: str, name: str, *arguments: Any) -> None:
    try:
        nccl(name, *arguments)
    except NcclError as error:
        assert error.args[0] == result and part in error.args[1], error
    else:
        raise AssertionError(f"nccl{name} succeeded")


def number(name: str, comm: c_void_p) -> int:
    value = c_int(-1)
    nccl(name, comm, byref(value))
    return value.value


def wait_for(path: Path) -> None:
    while not path.exists():
        time.sleep(0.005)


def shared_id() -> Id:
    if RANK == 0:
        id = Id()
        nccl("GetUniqueId", byref(id))
        (FOLDER / "new").write_bytes(bytes(id))
        (FOLDER / "new").rename(FOLDER / "id")
    wait_for(FOLDER / "id")
    return Id.from_buffer_copy((FOLDER / "id").read_bytes())


def join() -> c_void_p:
    comm = c_void_p()
    nccl("CommInitRank", byref(comm), SIZE, shared_id(), RANK)
    return comm


def meet(name: str) -> None:
    (FOLDER / f"{name}{RANK}").touch()
    for rank in range(SIZE):
        wait_for(FOLDER / f"{name}{rank}")
