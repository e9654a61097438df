"""One rank of each job of test_streams.py. All ranks use GPU 0."""

import ctypes
import os
import sys
import time
from ctypes import byref, c_void_p

from tests.dropin.binding import call, driver
from tests.nccl.binding import FLOAT32, FOLDER, INVALID_USAGE, RANK, SUM, Id, join, meet, nccl, refused

BYTES = 1 << 20
NON_BLOCKING, NOT_READY = 1, 600


def new_stream() -> c_void_p:
    stream = c_void_p()
    assert call(driver(), "cuStreamCreate", byref(stream), NON_BLOCKING) == 0
    return stream


def new_buffer() -> c_void_p:
    buffer = c_void_p()
    nccl("MemAlloc", byref(buffer), BYTES)
    return buffer


def hold(stream: c_void_p, comm: c_void_p, buffer: c_void_p) -> None:
    """Makes calls that disagree, and waits to be told so without asking."""
    nccl("AllReduce", buffer, buffer, RANK + 1, FLOAT32, SUM, comm, stream)
    while "holds its stream" not in (FOLDER / f"rank{RANK}.txt").read_text():
        time.sleep(0.01)
    assert call(driver(), "cuStreamQuery", stream) == NOT_READY
    meet("held")


def abort() -> None:
    stream, comm = new_stream(), join()
    hold(stream, comm, new_buffer())
    nccl("CommAbort", comm)
    assert call(driver(), "cuStreamSynchronize", stream) == 0


def deregister() -> None:
    stream, comm, buffer, window = new_stream(), join(), new_buffer(), c_void_p()
    nccl("CommWindowRegister", comm, buffer, BYTES, byref(window), 0)
    hold(stream, comm, buffer)
    refused(INVALID_USAGE, "the ranks disagree", "CommWindowDeregister", comm, window)
    assert call(driver(), "cuStreamSynchronize", stream) == 0
    nccl("CommAbort", comm)


def abort_beside_the_real_library() -> None:
    """A stream that waits for a semaphore stands for one whose call of the real NCCL never ends."""
    stream, comm = new_stream(), join()
    os.environ["NCCL_COMM_ID"] = "127.0.0.1:0"
    nccl("GetUniqueId", byref(Id()))
    libc, semaphore = ctypes.CDLL(None), (ctypes.c_uint64 * 4)()
    libc.sem_init(semaphore, 0, 0)
    assert call(driver(), "cuLaunchHostFunc", stream, libc.sem_wait, semaphore) == 0
    nccl("CommAbort", comm)
    assert call(driver(), "cuStreamQuery", stream) == NOT_READY
    libc.sem_post(semaphore)
    assert call(driver(), "cuStreamSynchronize", stream) == 0


if __name__ == "__main__":
    globals()[sys.argv[1]]()
