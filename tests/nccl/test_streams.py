"""How libnccl ends a communicator while a stream of the GPU is stuck."""

from pathlib import Path

import pytest

from tests.dropin.conftest import has_gpu
from tests.nccl.jobs import OTHER_FOLDER, require_success, run_job

pytestmark = pytest.mark.skipif(not has_gpu(), reason="there is no GPU")


@pytest.mark.parametrize("ending", ["abort", "deregister"])
def test_a_held_stream_is_explained_and_let_go(ending: str, tmp_path: Path) -> None:
    endings = run_job("stream_ranks", ending, 2, tmp_path, seconds=30)
    require_success(endings)
    assert all("the ranks disagree" in each.output for each in endings)


def test_an_abort_does_not_wait_for_the_real_librarys_calls(tmp_path: Path) -> None:
    real = {"KREG_NCCL_LIBRARY": str(OTHER_FOLDER / "libnccl.so.2")}
    require_success(run_job("stream_ranks", "abort_beside_the_real_library", 1, tmp_path, lambda rank: real, 30))
