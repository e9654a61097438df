"""Shapes, strides, keys and errors, on NumPy arrays."""

import ctypes
import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import kreg
import numpy as np
import pytest
from kreg._call import _plan_once
from numpy.testing import assert_allclose, assert_array_equal


def whole(*shape: int, dtype: Any = np.float32) -> Any:
    """Small integers, whose sums are exact."""
    return np.random.default_rng([7, *shape]).integers(-3, 4, shape).astype(dtype)


def channels_last(array: Any) -> Any:
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def correlate(x: Any, w: Any) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], axis=(2, 3))
    return np.einsum("nchwrs,kcrs->nkhw", windows, w)


FACTORS = {
    "rows": (whole(5, 7), whole(7, 3)),
    "columns": (whole(7, 5).T, whole(3, 7).T),
    "slices": (whole(9, 11)[1:6, 2:9], whole(14, 8)[::2, 1:4]),
    "vector by matrix": (whole(14)[::2], whole(7, 3)),
    "matrix by vector": (whole(5, 7), whole(21)[::3]),
    "vector by vector": (whole(7), whole(7)),
    "vector by batch": (whole(7), whole(4, 7, 3)),
    "batch by vector": (whole(4, 5, 7), whole(7)),
    "batch by matrix": (whole(2, 4, 5, 7), whole(7, 3)),
    "gapped batch by matrix": (whole(4, 6, 7)[:, :5], whole(7, 3)),
    "batch of columns by matrix": (whole(4, 7, 5).swapaxes(1, 2), whole(7, 3)),
    "batch of single rows": (whole(4, 2, 7)[:, :1], whole(7, 3)),
    "matrix by batch": (whole(5, 7), whole(2, 3, 4, 7, 3)),
    "crossed batches": (whole(2, 1, 5, 7), whole(4, 7, 3)),
    "attention heads": (whole(2, 5, 4, 7).swapaxes(1, 2), whole(2, 3, 4, 7).transpose(0, 2, 3, 1)),
    "repeated batch": (np.broadcast_to(whole(5, 7), (4, 5, 7)), whole(4, 7, 3)),
    "no rows": (whole(0, 7), whole(7, 3)),
    "no depth": (whole(5, 0), whole(0, 3)),
    "no batches": (whole(0, 2, 5, 7), whole(2, 7, 3)),
}


@pytest.mark.parametrize("case", FACTORS)
def test_matmul_follows_numpy(case: str) -> None:
    a, b = FACTORS[case]
    assert_array_equal(kreg.matmul(a, b), a @ b, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.complex64, np.complex128, np.int32])
def test_the_result_has_the_inputs_type(dtype: Any) -> None:
    a, b = whole(5, 7, dtype=dtype), whole(7, 3, dtype=dtype)
    if np.iscomplexobj(a):
        a, b = a + 2j * a[::-1], b - 1j
    assert_array_equal(kreg.matmul(a, b), a @ b, strict=True)


def test_narrow_integers_sum_wide_and_saturate_on_request() -> None:
    a, b = np.full((2, 9), 200, np.uint8), np.full((9, 3), -100, np.int8)
    assert_array_equal(kreg.matmul(a, b, a_zero=100), np.full((2, 3), -90000, np.int32), strict=True)
    assert_array_equal(kreg.matmul(a, b, out_type="s8"), np.full((2, 3), -128, np.int8), strict=True)


def test_the_whole_epilogue() -> None:
    a, b, bias, residual, mask = whole(2, 5, 7), whole(7, 3), whole(3), whole(2, 5, 3), whole(2, 5, 3)[::-1].copy()
    rows, columns, sums = whole(5), whole(3) + 4, np.empty((2, 3), np.float32)
    expected = np.maximum(2 * rows[:, None] * columns * (a @ b) + bias - residual, 0) * (mask > 0)
    vectors = {"bias": bias, "row_scale": rows, "col_scale": columns, "column_sums": sums}
    result = kreg.matmul(a, b, residual=residual, mask=mask, alpha=2, beta=-1, activation="relu", **vectors)
    assert_array_equal(result, expected)
    assert_array_equal(sums, expected.sum(axis=1))


def test_a_layer_keeps_its_pre_activation_for_the_backward_pass() -> None:
    x, w, residual, before = whole(2, 5, 7), whole(7, 3), whole(2, 5, 3), np.empty((2, 5, 3), np.float32)
    leaky = {"slope": 0.25, "residual": residual, "residual_last": True}
    y = kreg.matmul(x, w, activation="leaky_relu", pre_activation=before, **leaky)
    assert_array_equal(before, x @ w)
    assert_array_equal(y, np.where(before > 0, before, before / 4) + residual)
    gradient = kreg.matmul(-x, w, derivative="leaky_relu", mask=before, **leaky)
    assert_array_equal(gradient, np.where(before > 0, -before, -before / 4) + residual)


def test_the_slope_of_gelu_is_flat_far_from_zero() -> None:
    ones, mask = np.ones((1, 1), np.float32), np.array([[1e20, -1e30]], np.float32)
    assert_array_equal(kreg.matmul(ones, np.ones_like(mask), mask=mask, derivative="gelu_tanh"), [[1, 0]])


def test_a_convolution_takes_a_mask_and_a_pre_activation() -> None:
    x, w, mask = whole(2, 3, 6, 6), whole(4, 3, 3, 3), channels_last(whole(2, 4, 4, 4))
    before = np.empty_like(mask)
    assert_array_equal(kreg.conv(x, w, mask=mask, pre_activation=before), correlate(x, w) * (mask > 0))
    assert_array_equal(before, correlate(x, w))


def test_device_scalars_are_read_by_each_call() -> None:
    a, b, scales = whole(5, 7), whole(7, 3), np.array([9, 2, 4, 0], np.float32)
    operands = {"a_scale": scales[1:2], "d_scale": scales[2:3].reshape(()), "device_beta": scales[3:]}
    residual = np.full((5, 3), np.nan, np.float32)
    assert_array_equal(kreg.matmul(a, b, residual=residual, **operands), 8 * a @ b)
    scales[1] = -1
    assert_array_equal(kreg.matmul(a, b, residual=residual, **operands), -4 * a @ b)


@pytest.mark.parametrize("out_type", ["f32", "tf32", "s8"])
def test_a_mask_has_the_type_that_was_asked_for(out_type: str) -> None:
    a, b, mask = whole(5, 7), whole(7, 3), whole(5, 3, dtype=np.int8 if out_type == "s8" else np.float32)
    expected = (a @ b * (mask > 0)).astype(mask.dtype)
    assert_array_equal(kreg.matmul(a, b, mask=mask, out_type=out_type), expected, strict=True)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_the_column_sums_of_no_rows_are_zero(batch: tuple[int, ...]) -> None:
    sums = np.ones((*batch, 3), np.float32)
    kreg.matmul(whole(*batch, 0, 7), whole(7, 3), column_sums=sums)
    assert_array_equal(sums, 0)


@pytest.mark.parametrize("one", [1, 1.0, True, np.float32(1)], ids=repr)
def test_equal_numbers_mean_the_same_with_no_plan_cached(one: Any) -> None:
    _plan_once.cache_clear()
    a, b, x, w = whole(5, 7, dtype=np.int8), whole(7, 3, dtype=np.int8), whole(1, 2, 5, 5), whole(4, 2, 3, 3)
    assert_array_equal(kreg.matmul(a, b, a_zero=one, alpha=one), (a - 1) @ b)
    assert_array_equal(kreg.conv(x, w, stride=(one, 2), groups=one), correlate(x, w)[..., ::2])


def test_a_numpy_scalar_keeps_its_value() -> None:
    one, tenth = np.ones((1, 1)), np.float16(0.1)
    assert kreg.matmul(one, one, alpha=tenth)[0, 0] == float(tenth)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_view_of_the_output_accumulates_in_place(order: Any) -> None:
    a, b, canvas = whole(5, 7), whole(7, 3), whole(8, 6).copy(order)
    expected = canvas.copy()
    expected[1:6, 2:5] += a @ b
    window = canvas[1:6, 2:5]
    assert kreg.matmul(a, b, residual=window, out=window) is window
    assert_array_equal(canvas, expected)


def test_views_of_one_buffer_may_interleave_but_not_overlap() -> None:
    canvas, b = whole(31, 70), whole(30, 30)
    before = canvas.copy()
    with pytest.raises(ValueError, match="out: overlaps a"):
        kreg.matmul(canvas[:30, :30], b, out=canvas[1:, :30])
    assert_array_equal(canvas, before)
    assert_array_equal(kreg.matmul(canvas[:30, :30], b, out=canvas[1:, 30:60]), before[:30, :30] @ b)


def test_no_array_is_copied() -> None:
    a, b, out = whole(2000, 300).T, whole(2000, 4), np.empty((300, 4), np.float32)
    tracemalloc.start()
    kreg.matmul(a, b, out=out, max_workspace=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 20
    assert_array_equal(out, a @ b)


def test_a_plan_is_not_reused_for_a_less_aligned_array() -> None:
    flat, b = whole(65), whole(8, 8)
    for start in (0, 1):
        a = flat[start : start + 64].reshape(8, 8)
        assert_array_equal(kreg.matmul(a, b), a @ b)


def test_threads_share_plans() -> None:
    a = whole(40, 30)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: kreg.matmul(a, whole(30, 1 + i % 5), alpha=1 + i % 3), range(60)))
    for i, result in enumerate(results):
        assert_array_equal(result, (1 + i % 3) * a @ whole(30, 1 + i % 5))


@pytest.mark.parametrize("arrange", [np.ascontiguousarray, channels_last])
def test_a_convolution_keeps_its_inputs_layout(arrange: Callable[[Any], Any]) -> None:
    x, w = whole(2, 3, 6, 7), whole(4, 3, 2, 3)
    y = kreg.conv(arrange(x), arrange(w), stride=[1, 2])
    assert_array_equal(y, correlate(x, w)[..., ::2])
    assert y.strides == arrange(y).strides


def test_a_convolution_writes_either_layout() -> None:
    x, w, bias, residual = whole(2, 3, 6, 7), whole(4, 3, 2, 3), whole(4), channels_last(whole(2, 4, 5, 5))
    y = kreg.conv(x, w, bias=bias, residual=residual, activation="relu")
    assert_array_equal(y, np.maximum(correlate(x, w) + bias[:, None, None] + residual, 0))
    assert y.strides == residual.strides


def test_depthwise_conv_filters_each_channel() -> None:
    x, w = whole(2, 3, 6, 7), whole(6, 1, 3, 3)
    expected = np.concatenate([correlate(x[:, [k // 2]], w[[k]]) for k in range(6)], axis=1)
    assert_array_equal(kreg.depthwise_conv(x, w), expected)
    assert_array_equal(kreg.depthwise_conv(channels_last(x), w), expected)


def test_an_infinite_tap_reaches_only_the_outputs_that_it_meets() -> None:
    x, w = np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 3, 3), np.float32)
    expected = kreg.conv_transpose(x, w)
    w[..., 0, 0] = expected[..., :4, :4] = np.inf
    assert_array_equal(kreg.conv_transpose(x, w), expected)


def test_the_three_passes_are_adjoint() -> None:
    keys: dict[str, Any] = {"stride": (2, 3), "pad": 1, "pad_end": (0, 2), "dilation": (1, 2), "groups": 2}
    x, w = whole(2, 4, 9, 11), whole(6, 2, 3, 2)
    y = kreg.conv(x, w, **keys)
    dy = whole(*y.shape)
    assert np.vdot(y, dy) != 0
    assert_allclose(np.vdot(kreg.conv_transpose(dy, w, size=(9, 11), **keys), x), np.vdot(y, dy))
    assert_allclose(np.vdot(kreg.conv_weight_grad(x, dy, filter=(3, 2), **keys), w), np.vdot(y, dy))


A, B, X, W = whole(4, 6), whole(6, 4), whole(1, 2, 5, 5), whole(4, 2, 3, 3)
SQUARE = whole(4, 4)
MISTAKES: list[tuple[type[Exception], str, Callable[[], object]]] = [
    (TypeError, "not list", lambda: kreg.matmul(A.tolist(), B)),
    (TypeError, "only numpy arrays", lambda: kreg.matmul(A, B.tolist())),
    (TypeError, "a: kreg does not compute with int16", lambda: kreg.matmul(A.astype(np.int16), B)),
    (TypeError, "mask: kreg does not compute with bool", lambda: kreg.matmul(A, B, mask=SQUARE > 0)),
    (TypeError, "array of object", lambda: kreg.matmul(A.astype(object), B)),
    (TypeError, "mask: must be f32, not s32", lambda: kreg.matmul(A, B, mask=SQUARE.astype(np.int32))),
    (TypeError, "mask: must be f16, not f32", lambda: kreg.matmul(A, B, mask=SQUARE, out_type="f16")),
    (ValueError, "derivative: is taken at a mask", lambda: kreg.conv(X, W, derivative="gelu")),
    (ValueError, "slope: must be given", lambda: kreg.conv(X, W, activation="leaky_relu")),
    (TypeError, "a_scale: must be an array", lambda: kreg.conv(X, W, a_scale=2.0)),
    (TypeError, "a_scale: must be f32", lambda: kreg.conv(X, W, a_scale=np.ones(1))),
    (ValueError, "a_scale: ", lambda: kreg.conv(X, W, a_scale=whole(2))),
    (TypeError, "bias: is not an argument", lambda: kreg.conv_weight_grad(X, X, filter=1, bias=whole(2))),
    (TypeError, "alpha: must be real.*alpha_imag", lambda: kreg.matmul(A, B, alpha=np.complex64(1j))),
    (TypeError, "alpha: .* flat sequence", lambda: kreg.matmul(A, B, alpha=SQUARE)),
    (TypeError, "stride: expected whole numbers", lambda: kreg.conv(X, W, stride=1.5)),
    (ValueError, "a_zero", lambda: kreg.matmul(A.astype(np.int8), B.astype(np.int8), a_zero=1.5)),
    (TypeError, "numpy has no bfloat16", lambda: kreg.matmul(A, B, out_type="bf16")),
    (TypeError, "row_scale: must be f32", lambda: kreg.matmul(A, B, row_scale=np.ones(4))),
    (TypeError, "mask: must be f32", lambda: kreg.matmul(A, B, mask=np.ones((4, 4)), out=SQUARE)),
    (ValueError, "b_type: must be f32", lambda: kreg.matmul(A, B.astype(np.float64))),
    (ValueError, "do not multiply", lambda: kreg.matmul(A, A)),
    (ValueError, "do not broadcast", lambda: kreg.matmul(whole(2, 4, 6), whole(3, 6, 4))),
    (ValueError, r"out: must have shape \(4, 4\)", lambda: kreg.matmul(A, B, out=whole(4, 5))),
    (ValueError, r"bias: must have shape \(4,\)", lambda: kreg.matmul(A, B, bias=whole(3))),
    (ValueError, "out: is read-only", lambda: kreg.matmul(A, B, out=np.broadcast_to(SQUARE, (4, 4)))),
    (ValueError, "out: overlaps a", lambda: kreg.matmul(SQUARE, SQUARE.copy(), out=SQUARE)),
    (ValueError, "unknown key.*alpha", lambda: kreg.matmul(A, B, alpah=2)),
    (ValueError, "lda: follows from the arrays", lambda: kreg.matmul(A, B, LDA=600)),
    (ValueError, "type: follows from the arrays", lambda: kreg.matmul(A, B, type="f64")),
    (ValueError, "without blanks", lambda: kreg.matmul(A, B, activation="relu m=900")),
    (ValueError, "alpha: takes one value", lambda: kreg.matmul(A, B, alpha=[1, 2])),
    (ValueError, "given several", lambda: kreg.matmul(A, B, activation="relu,gelu")),
    (ValueError, "beta: scales a residual", lambda: kreg.matmul(A, B, beta=1)),
    (NotImplementedError, "no_such", lambda: kreg.matmul(A, B, kernel="no_such_*")),
    (kreg.LayoutError, "a: must have adjacent", lambda: kreg.matmul(whole(8, 12)[::2, ::2], B)),
    (kreg.LayoutError, "b: must not run backwards", lambda: kreg.matmul(A, B[::-1])),
    (kreg.LayoutError, "bias: must start at", lambda: kreg.matmul(A, B, bias=np.frombuffer(bytes(17), "f4", offset=1))),
    (kreg.LayoutError, "bias: must be contiguous", lambda: kreg.matmul(A, B, bias=whole(8)[::2])),
    (kreg.LayoutError, "residual: must be row-major", lambda: kreg.matmul(A, B, residual=SQUARE.T)),
    (kreg.LayoutError, "mask: must have the output's", lambda: kreg.matmul(A, B, mask=SQUARE.T)),
    (kreg.LayoutError, "at most two", lambda: kreg.matmul(whole(2, 1, 2, 4, 6), whole(2, 2, 6, 4))),
    (kreg.LayoutError, "w: must have its channels last", lambda: kreg.conv(channels_last(X), W)),
    (kreg.LayoutError, "x: must be contiguous", lambda: kreg.conv(X[..., 1:], W)),
    (ValueError, "3, 4 or 5 axes", lambda: kreg.conv(X[0], W)),
    (ValueError, "x: has 2 channels", lambda: kreg.conv(X, W, groups=2)),
    (ValueError, "x: has 2 channels", lambda: kreg.depthwise_conv(X, W)),
    (ValueError, "stride: expected 1 or 2 numbers", lambda: kreg.conv(X, W, stride=0)),
    (TypeError, "pad: expected whole numbers", lambda: kreg.conv(X, W, pad="same")),
    (ValueError, "reaches past", lambda: kreg.conv(X, W, dilation=3)),
    (ValueError, "pad: .* crop more", lambda: kreg.conv_transpose(whole(1, 4, 3, 3), W, pad=9)),
    (TypeError, "out_type: expected", lambda: kreg.matmul(A, B, out_type=np.float16)),
    (ValueError, "size: must exceed", lambda: kreg.conv_transpose(whole(1, 4, 3, 3), W, size=6)),
    (ValueError, "dy: must have shape", lambda: kreg.conv_weight_grad(X, whole(1, 4, 3, 3), filter=2)),
]


@pytest.mark.parametrize(("kind", "message", "call"), MISTAKES, ids=[mistake[1] for mistake in MISTAKES])
def test_a_mistake_is_named(kind: type[Exception], message: str, call: Callable[[], object]) -> None:
    with pytest.raises(kind, match=message):
        call()


def test_managed_memory_is_on_the_gpu_that_cupy_names(monkeypatch: pytest.MonkeyPatch) -> None:
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    class Managed:
        """Its capsule names managed memory, DLPack's device type 13, on GPU 0."""

        def __init__(self, gpu: int) -> None:
            self.device = SimpleNamespace(id=gpu)

        def __dlpack__(self, stream: int | None = None) -> object:
            capsule = SQUARE.__dlpack__()
            ctypes.c_int32.from_address(pointer_of(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)).value = 13
            return capsule

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Managed))
    with pytest.raises(ValueError, match="b: is on cuda:2, but a is on cuda:1"):
        kreg.matmul(Managed(1), Managed(2))


def test_importing_kreg_imports_no_framework() -> None:
    check = "import sys, kreg; sys.exit(bool({'numpy', 'torch', 'cupy'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_keys_take_every_spelling() -> None:
    x, w = whole(2, 3, 7, 8), whole(4, 3, 2, 2)
    plain = kreg.conv(x, w, stride=(1, 2))
    spelt = kreg.conv(x, w, stride=np.array([1, 2]), type="F32", layout="ncw", out_layout="NHWC")
    assert spelt.strides[1] == spelt.itemsize != plain.strides[1]
    assert_allclose(spelt, plain, rtol=0)
