"""One rank of each job of test_host.py. It calls libnccl on host memory."""

import os
import signal
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from typing import Any

from tests.nccl.binding import (
    AVG,
    E4M3,
    FLOAT32,
    INT32,
    INVALID_ARGUMENT,
    INVALID_USAGE,
    MAX,
    MIN,
    PROD,
    RANK,
    REMOTE_ERROR,
    SUM,
    Id,
    NcclError,
    join,
    meet,
    nccl,
    number,
    refused,
    shared_id,
)


def floats(values: Iterable[float]) -> Any:
    listed = list(values)
    return (c_float * len(listed))(*listed)


def collectives() -> None:
    comm = join()
    assert [number(name, comm) for name in ("CommUserRank", "CommCount", "CommGetAsyncError")] == [RANK, 3, 0]
    for count in (2, 1000):
        mine, got, wide = floats([RANK + 2] * count), floats([0] * count), floats([0] * 3 * count)
        for op, expected in ((SUM, 9), (PROD, 24), (MAX, 4), (MIN, 2), (AVG, 3)):
            nccl("AllReduce", mine, got, count, FLOAT32, op, comm, None)
            assert set(got) == {expected}
        nccl("Reduce", mine, got if RANK == 1 else None, count, FLOAT32, SUM, 1, comm, None)
        assert set(got) == {9 if RANK == 1 else 3}
        nccl("Broadcast", mine, got, count, FLOAT32, 2, comm, None)
        assert set(got) == {4}
        nccl("AllGather", mine, wide, count, FLOAT32, comm, None)
        assert wide[::count] == [2, 3, 4]
        nccl("ReduceScatter", wide, got, count, FLOAT32, SUM, comm, None)
        assert set(got) == {3 * (RANK + 2)}
        nccl("Bcast", got, count, INT32 if RANK else FLOAT32, 0, comm, None)
        assert set(got) == {6}

        parts = floats(10 * RANK + peer for peer in range(3) for _ in range(count))
        nccl("AlltoAll", parts, wide, count, FLOAT32, comm, None)
        assert wide[::count] == wide[count - 1 :: count] == [RANK, 10 + RANK, 20 + RANK]
        nccl("Scatter", parts if RANK == 2 else None, got, count, FLOAT32, 2, comm, None)
        assert set(got) == {20 + RANK}
        nccl("Gather", wide if RANK == 0 else got, wide if RANK == 0 else None, count, FLOAT32, 0, comm, None)
        assert RANK != 0 or wide[::count] == [0, 21, 22]
    nccl("CommFinalize", comm)
    nccl("CommDestroy", comm)


def groups() -> None:
    comm, op, scalar = join(), c_int(), c_float(RANK + 1)
    mine, got, scaled = floats([RANK] * 99), floats([0] * 99), floats([10])
    nccl("RedOpCreatePreMulSum", byref(op), byref(scalar), FLOAT32, 1, comm)
    scalar.value = 0
    nccl("GroupStart")
    nccl("Send", mine, 99, FLOAT32, (RANK + 1) % 3, comm, None)
    nccl("GroupStart")
    nccl("AllReduce", scaled, scaled, 1, FLOAT32, op, comm, None)
    nccl("GroupEnd")
    nccl("RedOpDestroy", op, comm)
    nccl("Recv", got, 99, FLOAT32, (RANK - 1) % 3, comm, None)
    if RANK == 0:
        nccl("Send", None, 0, FLOAT32, 1, comm, None)
    assert scaled[0] == 10
    nccl("GroupEnd")
    assert (scaled[0], set(got)) == (60, {(RANK - 1) % 3})

    part = c_void_p(1)
    nccl("CommSplit", comm, -1 if RANK == 1 else 4, -RANK, byref(part), None)
    assert bool(part) == (RANK != 1)
    if part:
        nccl("Bcast", mine, 99, FLOAT32, 0, part, None)
        assert (number("CommUserRank", part), set(mine)) == ((2 - RANK) // 2, {2})
    nccl("CommDestroy", part)

    memory, handle, window = c_void_p(), c_void_p(), c_void_p()
    nccl("MemAlloc", byref(memory), 396)
    if RANK == 0:
        nccl("CommRegister", comm, memory, 396, byref(handle))
    nccl("CommWindowRegister", comm, memory, 396, byref(window), 0)
    nccl("AllReduce", got, memory, 99, FLOAT32, SUM, comm, None)
    assert set((c_float * 99).from_address(memory.value or 0)) == {3}
    nccl("CommWindowDeregister", comm, window)
    nccl("CommDeregister", comm, handle)
    nccl("MemFree", memory)
    nccl("CommAbort" if RANK == 0 else "CommDestroy", comm)


def one_thread() -> None:
    id, by_rank, at_once, parts = shared_id(), (c_void_p * 2)(), (c_void_p * 2)(), (c_void_p * 2)()
    nccl("GroupStart")
    for rank in range(2):
        nccl("CommInitRank", byref(by_rank, 8 * rank), 2, id, rank)
    nccl("GroupEnd")
    nccl("CommInitAll", at_once, 2, None)
    nccl("GroupStart")
    for rank in range(2):
        nccl("CommSplit", c_void_p(at_once[rank]), 0, 0, byref(parts, 8 * rank), None)
    nccl("GroupEnd")
    for comms in (by_rank, at_once, parts):
        values = [floats([1] * 99), floats([2] * 99)]
        nccl("GroupStart")
        for comm, value in zip(comms, values, strict=True):
            nccl("CommRegister", c_void_p(comm), value, 396, byref(c_void_p()))
            nccl("AllReduce", value, value, 99, FLOAT32, SUM, c_void_p(comm), None)
        nccl("GroupEnd")
        assert {*values[0], *values[1]} == {3}


def mistakes() -> None:
    comm, x = join(), floats([1] * 4)
    refused(INVALID_USAGE, "no group is open", "GroupEnd")
    refused(INVALID_ARGUMENT, "communicator is null", "AllReduce", x, x, 1, FLOAT32, SUM, None, None)
    refused(INVALID_ARGUMENT, "not a communicator", "AllReduce", x, x, 1, FLOAT32, SUM, x, None)
    refused(INVALID_ARGUMENT, "datatype: 12", "AllReduce", x, x, 1, 12, SUM, comm, None)
    refused(INVALID_ARGUMENT, "type: must be one of", "AllReduce", x, x, 1, E4M3, SUM, comm, None)
    refused(INVALID_ARGUMENT, "op: 5 was not made", "AllReduce", x, x, 1, FLOAT32, 5, comm, None)
    refused(INVALID_ARGUMENT, "count: must be below", "AllGather", x, x, -1, FLOAT32, comm, None)
    refused(INVALID_ARGUMENT, "peer: -1 is not a rank", "Send", x, 1, FLOAT32, -1, comm, None)
    refused(INVALID_ARGUMENT, "cannot run in place", "AlltoAll", x, x, 1, FLOAT32, comm, None)
    refused(INVALID_ARGUMENT, "rank: 2 is not one of 2", "CommInitRank", byref(c_void_p()), 2, Id(), 2)
    refused(INVALID_USAGE, "ncclCommRevoke is not served", "CommRevoke", comm, 0)
    nccl("GroupStart")
    nccl("AllReduce", x, x, 4, FLOAT32, SUM, comm, None)
    refused(INVALID_ARGUMENT, "root: 2", "Gather", x, x, 1, FLOAT32, 2, comm, None)
    refused(INVALID_ARGUMENT, "root: 2", "GroupEnd")
    assert set(x) == {1}
    refused(INVALID_USAGE, "the ranks disagree", "AllReduce", x, x, RANK + 1, FLOAT32, SUM, comm, None)
    assert number("CommGetAsyncError", comm) == INVALID_USAGE


def aborted_by_another_thread() -> None:
    comms = (c_void_p * 2)()
    nccl("CommInitAll", comms, 2, None)
    first, value = c_void_p(comms[0]), floats([1])
    nccl("GroupStart")
    nccl("AllReduce", value, value, 1, FLOAT32, SUM, first, None)
    refused(INVALID_USAGE, "an open group", "CommDestroy", first)
    refused(INVALID_USAGE, "not served", "GroupSimulateEnd", None)
    with ThreadPoolExecutor() as pool:
        split = pool.submit(refused, REMOTE_ERROR, "aborted", "CommSplit", first, 0, 0, byref(c_void_p()), None)
        time.sleep(0.5)
        nccl("CommAbort", first)
        split.result(timeout=10)


def killed() -> None:
    comm, x = join(), floats([1])
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    refused(REMOTE_ERROR, "rank 1 died", "AllReduce", x, x, 1, FLOAT32, SUM, comm, None)
    assert number("CommGetAsyncError", comm) == REMOTE_ERROR
    nccl("CommAbort", comm)


def killed_while_joining() -> None:
    id = shared_id()
    if RANK == 1:
        signal.setitimer(signal.ITIMER_REAL, 1.5)
    refused(REMOTE_ERROR, "rank 1 died", "CommInitRank", byref(c_void_p()), 3, id, RANK)


def elsewhere() -> None:
    """Rank 0's process holds the registrar, so it stays until all have had their answer."""
    comm, x, config = c_void_p(), floats([1]), (c_size_t * 2)(16, 77)
    try:
        nccl("CommInitRankConfig", byref(comm), int(os.environ["CLAIMED_SIZE"]), shared_id(), RANK, config)
        nccl("GroupStart")
        nccl("AllReduce", x, x, 1, FLOAT32, MAX, comm, None)
        nccl("GroupEnd")
    except NcclError as error:
        print(*error.args)
    meet("done")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
