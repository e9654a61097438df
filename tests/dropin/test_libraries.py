"""What the libraries export, and what they do beside computing."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.dropin.programs import DROPIN_FOLDER, KREG, ON_KREG, PYTHON, on_device, on_host, output_of, run

SGEMM = """
one, zero = np.ones(1, "f4"), np.zeros(1, "f4")
def sgemm(alpha, a, b, c, size=2):
    return cublas("Sgemm_v2", handle, N, N, size, size, size, alpha.ctypes.data, a.ctypes.data, size,
                  b.ctypes.data, size, zero.ctypes.data, c.ctypes.data, size)
"""


def exports(library: Path) -> dict[str, str]:
    """The version of each function."""
    return dict(re.findall(r" [TW] (\w+)@@(\S+)", output_of("nm", "--dynamic", "--defined-only", library)))


@pytest.mark.parametrize("major", [12, 13])
def test_every_declared_function_exists_under_its_sonames_version(major: int) -> None:
    headers = Path(os.environ.get("CUBLAS_HEADERS", "/usr/local/cuda/include"))
    text = "".join(header.read_text(errors="replace") for header in headers.glob("cublas*.h"))
    declared = set(re.findall(r"CUBLASWINAPI\s+(cublas\w+)", text))
    assert len(declared) > 500
    for soname in (f"libcublas.so.{major}", f"libcublasLt.so.{major}"):
        exported = exports(DROPIN_FOLDER / soname)
        assert {name for name in declared if name.startswith("cublasLt") == ("Lt" in soname)} <= exported.keys()
        assert set(exported.values()) == {soname}


def test_both_versions_work_in_one_process() -> None:
    script = """
version = c_int()
for library in (cublas, Cublas(12)):
    assert library("GetVersion_v2", library.handle, byref(version)) == SUCCESS
    print(version.value // 10000)
"""
    assert on_host(script).stdout.split() == ["13", "12"]


def test_an_unserved_function_fails_and_names_itself_once() -> None:
    script = """
cublas.blas.cublasSnrm2.restype = c_float
print(cublas("Strsm_v2", handle), cublas("Strsm_v2", handle), cublas("LtMatrixTransform"), cublas.blas.cublasSnrm2())
"""
    process = on_host(script)
    assert process.stdout.split() == ["15", "15", "15", "nan"]
    assert re.findall(r"kreg: (\w+): not supported", process.stderr) == [
        "cublasStrsm_v2", "cublasLtMatrixTransform", "cublasSnrm2"
    ]  # fmt: skip


def test_without_a_gpu_there_is_no_handle() -> None:
    script = "from ctypes import *; print(CDLL('libcublas.so.13').cublasCreate_v2(byref(c_void_p())))"
    process = run(*ON_KREG, *PYTHON, "-c", script, CUDA_VISIBLE_DEVICES="")
    assert process.stdout == "1\n"
    assert "kreg: cublasCreate_v2: " in process.stderr


def test_settings_are_kept_and_checked() -> None:
    on_host("""
value = c_int64()
for name, good, bad in [("PointerMode_v2", 1, 2), ("MathMode", 19, 7), ("AtomicsMode", 1, 2), ("SmCountTarget", 9, -1)]:
    assert cublas("Set" + name, handle, good) == SUCCESS and cublas("Set" + name, handle, bad) == INVALID_VALUE
    assert cublas("Get" + name, handle, byref(value)) == SUCCESS and value.value == good
    assert cublas("Get" + name, handle, 0) == INVALID_VALUE and cublas("Set" + name, 0, good) == NOT_INITIALIZED
assert cublas("SetWorkspace_v2", handle, 4096 + 16, 1 << 20) == INVALID_VALUE
assert cublas("Destroy_v2", handle) == SUCCESS and cublas("Destroy_v2", 0) == NOT_INITIALIZED
""")


def test_descriptors_check_sizes_and_may_lie_on_the_stack() -> None:
    on_host("""
room, size, value = (c_uint64 * 9)(*[7] * 9), c_size_t(), c_int32()
assert cublas("LtMatrixLayoutInit_internal", room, 64, Type.F16, 3, 4, 5) == SUCCESS and room[8] == 7
assert cublas("LtMatrixLayoutGetAttribute", room, 4, 0, 0, byref(size)) == SUCCESS and size.value == 8
assert cublas("LtMatrixLayoutGetAttribute", room, 5, byref(value), 4, 0) == SUCCESS and value.value == 1
for attribute, bytes in [(4, 4), (99, 4)]:
    assert cublas("LtMatrixLayoutSetAttribute", room, attribute, byref(value), bytes) == INVALID_VALUE
assert cublas("LtMatmulDescInit_internal", room, 64, Compute.F32, Type.F32) == 3
""")


def test_alpha_may_be_any_number() -> None:
    script = """
a, c = np.array([1, 0, -1, 0], "f4"), np.zeros(4, "f4")
for alpha in (np.inf, np.nan, 3e38):
    assert sgemm(np.array([alpha], "f4"), a, a, c) == SUCCESS
    print(*c[:3])
"""
    assert on_host(SGEMM + script).stdout.splitlines() == ["inf nan -inf", "nan nan nan", "3e+38 0.0 -3e+38"]


def test_an_output_over_an_input_is_refused_by_name() -> None:
    process = on_host(SGEMM + "a = np.ones(4, 'f4'); print(sgemm(one, a, a.copy(), a), *a)")
    assert process.stdout == "7 1.0 1.0 1.0 1.0\n"
    assert "kreg: cublasSgemm_v2: out: overlaps" in process.stderr


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_negative_strides_groups_and_copies(device: str) -> None:
    script = """
one, zero = np.ones(2, "f4"), np.zeros(2, "f4")
a, b, c = (Memory(np.array(values, "f4")) for values in ([1, 2, 3], [5, 6, 7], [0, 0, 0]))
assert cublas("SgemmStridedBatched", handle, N, N, 1, 1, 1, one.ctypes.data, a.address + 8, 1, -1,
              b.address, 1, 1, zero.ctypes.data, c.address, 1, 1, 3) == SUCCESS
assert list(c.read()) == [15, 12, 7]

ints = lambda *values: (c_int * 2)(*values)
to_a, to_b, to_c = (Memory(matrix.address + np.arange(0, 12, 4)) for matrix in (a, b, c))
ones = ints(1, 1)
if hasattr(cublas.blas, "cublasSgemmGroupedBatched"):
    assert cublas("SgemmGroupedBatched", handle, ints(N, T), ints(N, N), ones, ones, ones, (c_float * 2)(1, 10),
                  to_a.address, ones, to_b.address, ones, zero.ctypes.data, to_c.address, ones, 2,
                  ints(2, 1)) == SUCCESS
    assert list(c.read()) == [5, 12, 210]

host = np.array([1, 2, 3], "f4")
assert cublas("SetVector", 2, 4, host.ctypes.data, 2, b.address, 1) == SUCCESS and list(b.read()) == [1, 3, 7]
assert cublas("GetMatrix", 1, 2, 4, b.address, 2, host.ctypes.data, 1) == SUCCESS and list(host) == [1, 7, 3]
assert cublas("GetMatrix_64", 2, 1, 4, a.address, 0, host.ctypes.data, 2) == INVALID_VALUE
"""
    on_device(device, script)


@pytest.mark.gpu
def test_a_first_call_with_no_workspace_can_be_captured_and_streams_share_the_pool() -> None:
    script = """
def make(name, *arguments):
    made = c_void_p()
    assert call(driver(), name, byref(made), *arguments) == 0
    return made

# So long a sum is split, which takes a workspace.
size, depth, one, zero = 32, 1 << 16, c_float(1), c_float(0)
ones = Memory(np.ones(size * depth, "f4"))
inputs = [Memory(np.full(size * depth, index, "f4")) for index in range(1, 5)]
outputs = [Memory(np.zeros(size * size, "f4")) for _ in inputs]
streams = [make("cuStreamCreate", 0) for _ in inputs]
def multiply(index):
    assert cublas("SetStream_v2", handle, streams[index]) == SUCCESS
    assert cublas("Sgemm_v2", handle, T, N, size, size, depth, byref(one), inputs[index].address, depth, ones.address,
                  depth, byref(zero), outputs[index].address, size) == SUCCESS

graph, nodes = c_void_p(), c_size_t()
assert call(driver(), "cuStreamBeginCapture_v2", streams[0], 0) == 0
multiply(0)
assert call(driver(), "cuStreamEndCapture", streams[0], byref(graph)) == 0
assert call(driver(), "cuGraphGetNodes", graph, 0, byref(nodes)) == 0 and nodes.value > 2
assert not outputs[0].read().any()
executable = make("cuGraphInstantiateWithFlags", graph, 0)
for _ in range(20):
    assert call(driver(), "cuGraphLaunch", executable, streams[0]) == 0
    for index in (1, 2, 3):
        multiply(index)
assert all((output.read() == index * depth).all() for index, output in enumerate(outputs, 1))
"""
    on_device("cuda", script)


def test_an_algorithm_can_be_made_by_its_number() -> None:
    on_host("""
types = (Compute.F32, Type.F32, *[Type.F32] * 4)
number, count, algorithm, verdict = c_int(7), c_int(), (c_uint64 * 8)(), (c_uint64 * 12)()
assert cublas("LtMatmulAlgoGetIds", handle, *types, 1, byref(number), byref(count)) == SUCCESS and count.value == 1
assert cublas("LtMatmulAlgoInit", handle, *types, number.value + 1, algorithm) == NOT_SUPPORTED
assert cublas("LtMatmulAlgoInit", handle, *types, number.value, algorithm) == SUCCESS
matmul = cublas.create("LtMatmulDescCreate", *types[:2])
square, wide = (cublas.create("LtMatrixLayoutCreate", Type.F32, 2, columns, 2) for columns in (2, 3))
assert cublas("LtMatmulAlgoCheck", handle, matmul, *[square] * 4, algorithm, verdict) == SUCCESS
assert cublas("LtMatmulAlgoCheck", handle, matmul, wide, *[square] * 3, algorithm, verdict) == INVALID_VALUE
""")


def test_the_heuristic_takes_the_negative_batch_strides_that_the_product_takes() -> None:
    on_host("""
BATCH_COUNT, BATCH_STRIDE = 5, 6
matmul = cublas.create("LtMatmulDescCreate", Compute.F32, Type.F32)
backwards, forwards = (cublas.create("LtMatrixLayoutCreate", Type.F32, 1, 1, 1) for _ in range(2))
for layout, stride in ((backwards, -2), (forwards, 1)):
    cublas.set("MatrixLayout", layout, BATCH_COUNT, c_int32(2))
    cublas.set("MatrixLayout", layout, BATCH_STRIDE, c_int64(stride))
question = (matmul, backwards, *[forwards] * 3, cublas.create("LtMatmulPreferenceCreate"))
found = (c_uint64 * 12)()
assert cublas("LtMatmulAlgoGetHeuristic", handle, *question, 1, found, byref(c_int())) == SUCCESS

a, b, d = (Memory(np.array(values, "f4")) for values in ([2, 0, 3], [5, 7], [0, 0]))
assert cublas("LtMatmul", handle, matmul, byref(c_float(1)), a.address + 8, backwards, b.address, forwards,
              byref(c_float(0)), *[d.address, forwards] * 2, found, 0, 0, 0) == SUCCESS
assert list(d.read()) == [15, 14]
""")


def test_block_scales_are_refused_before_their_pointers_are_set() -> None:
    script = """
A_SCALE_MODE, B_SCALE_MODE, OUTER_VECTOR, BLOCKS_OF_128 = 31, 32, 3, 4
fp8, bf16 = (cublas.create("LtMatrixLayoutCreate", kind, 128, 128, 128) for kind in (Type.E4M3, Type.BF16))
for attribute in (A_SCALE_MODE, B_SCALE_MODE):
    for mode, status in ((OUTER_VECTOR, SUCCESS), (BLOCKS_OF_128, NOT_SUPPORTED)):
        matmul = cublas.create("LtMatmulDescCreate", Compute.F32, Type.F32)
        cublas.set("MatmulDesc", matmul, attribute, c_int32(mode))
        question = (matmul, fp8, fp8, bf16, bf16, cublas.create("LtMatmulPreferenceCreate"))
        assert cublas("LtMatmulAlgoGetHeuristic", handle, *question, 1, (c_uint64 * 12)(), byref(c_int())) == status
"""
    assert "block scales are not served" in on_host(script).stderr


def test_a_broadcast_c_is_refused_by_name() -> None:
    script = """
square, broadcast = (cublas.create("LtMatrixLayoutCreate", Type.F32, 4, 4, ld) for ld in (4, 0))
matmul = cublas.create("LtMatmulDescCreate", Compute.F32, Type.F32)
question = (matmul, square, square, broadcast, square, cublas.create("LtMatmulPreferenceCreate"))
assert cublas("LtMatmulAlgoGetHeuristic", handle, *question, 1, (c_uint64 * 12)(), byref(c_int())) == NOT_SUPPORTED
"""
    assert "C is not broadcast" in on_host(script).stderr


@pytest.mark.skipif(not (KREG.parents[1] / "plugins/gemm_simt.toml").exists(), reason="needs the plugin gemm_simt")
def test_a_small_workspace_does_not_bar_a_large_bias_gradient(tmp_path: Path) -> None:
    script = """
rows, columns, depth = 3072, 8192, 768
matmul = cublas.create("LtMatmulDescCreate", Compute.F32, Type.F32)
EPILOGUE, AUX_LD, DGELU_BGRAD, MAX_WORKSPACE_BYTES = 7, 12, 208, 1
cublas.set("MatmulDesc", matmul, EPILOGUE, c_uint32(DGELU_BGRAD))
cublas.set("MatmulDesc", matmul, AUX_LD, c_int64(rows))
preference = cublas.create("LtMatmulPreferenceCreate")
cublas.set("MatmulPreference", preference, MAX_WORKSPACE_BYTES, c_uint64(1 << 20))
shapes = (rows, depth), (depth, columns), (rows, columns), (rows, columns)
layouts = [cublas.create("LtMatrixLayoutCreate", Type.F32, *shape, shape[0]) for shape in shapes]
result, count = (c_uint64 * 12)(), c_int()
assert cublas("LtMatmulAlgoGetHeuristic", handle, matmul, *layouts, preference, 1, result, byref(count)) == SUCCESS
"""
    on_host(script, KREG_RECORD=tmp_path / "seen.toml")
    output_of(KREG, "explain", tmp_path / "seen.toml", "--device=sm_90")


def test_a_product_in_f16_permits_f16_sums(tmp_path: Path) -> None:
    script = """
factors, a, c = np.array([1, 0], "f2"), np.ones(4, "f2"), np.zeros(4, "f2")
alpha, beta, inputs = factors.ctypes.data, factors[1:].ctypes.data, [a.ctypes.data, 2] * 2
assert cublas("Hgemm", handle, N, N, 2, 2, 2, alpha, *inputs, beta, c.ctypes.data, 2) == SUCCESS and (c == 2).all()
"""
    on_host(script, KREG_RECORD=tmp_path / "seen.toml")
    assert 'acc_type = "f16"' in (tmp_path / "seen.toml").read_text()


def test_threads_share_a_handle() -> None:
    script = """
from concurrent.futures import ThreadPoolExecutor
def work(size):
    a, c = np.ones(size * size, "f4"), np.zeros(size * size, "f4")
    return sgemm(one, a, a, c, size) == SUCCESS and (c == size).all()
assert all(ThreadPoolExecutor(4).map(work, list(range(1, 40)) * 5))
"""
    on_host(SGEMM + script)


def test_what_is_recorded_can_be_tuned_and_shipped_beside_a_program(tmp_path: Path) -> None:
    script = SGEMM + "a = np.ones(81, 'f4'); assert sgemm(one, a, a, a.copy(), 9) == SUCCESS"
    record, shipped = tmp_path / "seen.toml", tmp_path / "shipped"
    on_host(script, KREG_RECORD=record)
    shipped.mkdir()
    output_of(KREG, "tune", record, "--device=cpu", "--seconds=0.001", "-o", shipped / "tuned.toml")
    if (KREG.parents[1] / "plugins/gemm_simt.toml").exists():
        output_of(KREG, "trim", record, "--device=sm_90", "-o", tmp_path / "kernels.toml")
        assert "gemm_sm75_simt_f32" in (tmp_path / "kernels.toml").read_text()

    for name in ("libcublas.so.13", "libcublasLt.so.13"):
        shutil.copy(DROPIN_FOLDER / name, shipped)
    (shipped / "kreg.toml").write_text('tuning = "tuned.toml"\n')
    program = "from tests.dropin.binding import *\ncublas = Cublas()\nhandle = cublas.handle\n" + script
    settings = {"LD_LIBRARY_PATH": f"{shipped}:{KREG.parents[1] / 'core'}", "KREG_CUBLAS_DEVICE": "cpu"}
    output_of(*PYTHON, "-c", program, **settings)  # type: ignore[arg-type]
    (shipped / "tuned.toml").write_text("not TOML")
    assert "tuned.toml" in run(*PYTHON, "-c", program, **settings).stderr  # type: ignore[arg-type]
