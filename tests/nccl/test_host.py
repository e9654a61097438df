"""libnccl without a GPU: its ranks are on the CPU, and other_nccl.c stands for the real NCCL."""

import signal
from pathlib import Path

import pytest

from tests.nccl.jobs import KREG, OTHER_FOLDER, Ending, require_success, run_job


def on_host(job: str, size: int, folder: Path, **variables: str) -> list[Ending]:
    def variables_of(rank: int) -> dict[str, str]:
        return {"KREG_NCCL_DEVICE": "cpu"} | {name: value.format(rank=rank) for name, value in variables.items()}

    return run_job("host_ranks", job, size, folder, variables_of, seconds=30)


@pytest.mark.parametrize(("job", "size"), [("collectives", 3), ("groups", 3), ("one_thread", 1), ("mistakes", 2)])
def test_kreg_serves(job: str, size: int, tmp_path: Path) -> None:
    endings = on_host(job, size, tmp_path, KREG_RECORD=str(tmp_path / "record.toml"))
    require_success(endings)
    assert all(bool(ending.output) == (job == "mistakes") for ending in endings)
    assert '"all_reduce"' in (tmp_path / "record.toml").read_text()


@pytest.mark.parametrize(
    ("job", "codes"), [("killed", [0, -signal.SIGKILL, 0]), ("killed_while_joining", [0, -signal.SIGALRM])]
)
def test_a_dead_rank_is_named(job: str, codes: list[int], tmp_path: Path) -> None:
    endings = on_host(job, len(codes), tmp_path)
    assert [ending.code for ending in endings] == codes
    assert "rank 1 died" in endings[0].output


BEYOND_KREG = [
    pytest.param({"CLAIMED_SIZE": "2", "NCCL_HOSTID": "machine{rank}"}, "the job spans machines", id="machines"),
    pytest.param({"CLAIMED_SIZE": "17"}, "the job has 17 ranks, and kreg serves 16", id="ranks"),
]


@pytest.mark.parametrize(("variables", "reason"), BEYOND_KREG)
def test_the_real_library_takes_over(variables: dict[str, str], reason: str, tmp_path: Path) -> None:
    search_path = f"{KREG.parents[1] / 'dropin'}:{OTHER_FOLDER}"
    endings = on_host("elsewhere", 2, tmp_path, LD_LIBRARY_PATH=search_path, KREG_LOG="1", **variables)
    require_success(endings)
    for rank, ending in enumerate(endings):
        assert f"the real NCCL serves, since {reason}" in ending.output
        calls = f"init(other,{rank}/{variables['CLAIMED_SIZE']},77) start start all_reduce(1,7,2) end end "
        assert ending.output.endswith(calls)


@pytest.mark.parametrize(("variables", "reason"), BEYOND_KREG)
def test_without_the_real_library_every_rank_is_told(variables: dict[str, str], reason: str, tmp_path: Path) -> None:
    for ending in on_host("elsewhere", 2, tmp_path, KREG_NCCL_LIBRARY=str(tmp_path / "absent"), **variables):
        assert f"5 kreg: {reason}, which takes the real NCCL, but none was found" in ending.output


def test_an_abort_ends_another_threads_wait(tmp_path: Path) -> None:
    require_success(on_host("aborted_by_another_thread", 1, tmp_path))


def test_ranks_that_differ_in_size_are_told(tmp_path: Path) -> None:
    for ending in on_host("elsewhere", 2, tmp_path, CLAIMED_SIZE="1{rank}"):
        assert "the ranks disagree on their number" in ending.output
