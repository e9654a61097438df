"""Streams, graphs, TF32 and CuPy."""

import pytest

pytest.importorskip("torch")
import kreg.torch
import torch
from torch import Tensor, nn
from torch.testing import assert_close

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 100_000_000


def test_a_call_waits_its_turn_on_the_current_stream() -> None:
    a = torch.zeros(64, 4096, dtype=torch.float16, device="cuda")
    kreg.matmul(a.fill_(2), a.t(), split_k=4)  # loading a kernel may wait for the GPU
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        a.fill_(1)
        result = kreg.matmul(a, a.t(), split_k=4)
        assert not torch.cuda.current_stream().query()
        assert result.eq(4096).all()


def test_a_training_step_replays_as_a_graph() -> None:
    layers = (nn.Conv2d(8, 16, 3), nn.Conv2d(16, 16, 7, padding=3, groups=16), nn.Flatten(), nn.Linear(16 * 100, 8))
    model = nn.Sequential(*layers).cuda()
    kreg.torch.convert(model)
    x = torch.randn(4, 8, 12, 12, device="cuda")

    def step() -> tuple[Tensor, ...]:
        with torch.autocast("cuda", torch.float16):
            loss = model(x).square().sum()
        return (loss.detach(), *torch.autograd.grad(loss, list(model.parameters())))

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # with no warm-up: even the plans are made here
        captured = step()
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_close(captured, step(), rtol=0, atol=0)


@pytest.mark.parametrize("allowed", [False, True])
def test_pytorchs_switch_decides_on_tf32(allowed: bool) -> None:
    beyond_tf32 = 1 + 2**-15
    x, w = torch.full((8, 64, 8, 8), beyond_tf32, device="cuda"), torch.ones(64, 64, 1, 1, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
        assert kreg.torch.conv(x, w).eq(64 if allowed else 64 * beyond_tf32).all()


def test_devices_and_frameworks_do_not_mix() -> None:
    a = torch.ones(4, 4)
    with pytest.raises(ValueError, match="b: is on cpu, but a is on cuda:0"):
        kreg.matmul(a.cuda(), a)
    with pytest.raises(TypeError, match="only torch arrays"):
        kreg.matmul(a.cuda(), a.numpy())


def test_cupy_on_its_current_stream() -> None:
    cupy = pytest.importorskip("cupy")
    a = cupy.zeros((64, 4096), cupy.float16)
    torch.from_dlpack(a).fill_(2)
    kreg.matmul(a, a.T, split_k=4)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
            torch.from_dlpack(a).fill_(1)
        result = kreg.matmul(a, a.T, split_k=4)
        assert not stream.done
        assert (result.get() == 4096).all()


def test_cupy_with_channels_last() -> None:
    cupy = pytest.importorskip("cupy")
    x, w = (torch.randint(-2, 3, shape).half().movedim(-1, 1) for shape in ((2, 9, 9, 8), (16, 3, 3, 8)))
    y = kreg.conv(*(cupy.from_dlpack(tensor.cuda()) for tensor in (x, w)), pad=1)
    assert y.strides[1] == y.itemsize
    assert_close(torch.from_dlpack(y).cpu().float(), nn.functional.conv2d(x.float(), w.float(), padding=1))
