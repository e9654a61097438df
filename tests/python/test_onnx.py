"""ONNX's own node tests of the operators that kreg computes, each as one call."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kreg
import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

NODES = Path(os.environ.get("ONNX_TEST_DATA", "/usr/share/libonnx-testdata/data")) / "node"
if not NODES.is_dir():
    pytest.skip("libonnx-testdata is not installed", allow_module_level=True)

Attributes = dict[str, Any]


def gemm(attributes: Attributes, a: Any, b: Any, c: Any = None) -> Any:
    a, b = a.T if attributes.get("transA") else a, b.T if attributes.get("transB") else b
    keys = {"alpha": attributes.get("alpha", 1)}
    if c is not None:
        keys |= {"residual": np.broadcast_to(c, (a.shape[0], b.shape[1])).copy(), "beta": attributes.get("beta", 1)}
    return kreg.matmul(a, b, **keys)


def matmul_integer(_: Attributes, a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    return kreg.matmul(a, b, **zero_points(a_zero, b_zero))


def qlinear_matmul(_: Attributes, *inputs: Any) -> Any:
    return kreg.matmul(inputs[0], inputs[3], **quantisation(*inputs))


def conv(attributes: Attributes, x: Any, w: Any, bias: Any = None, **keys: Any) -> Any:
    keys |= geometry(attributes, x.ndim - 2)
    if "auto_pad" in attributes:
        size, stride = np.array(x.shape[2:]), keys["stride"]
        keys |= split_padding(attributes, (size - 1) // stride * stride + reach(w, keys) - size)
    return kreg.conv(x, w, bias=bias, **keys)


def conv_integer(attributes: Attributes, x: Any, w: Any, x_zero: Any = None, w_zero: Any = None) -> Any:
    return conv(attributes, x, w, **zero_points(x_zero, w_zero))


def qlinear_conv(attributes: Attributes, *inputs: Any) -> Any:
    return conv(attributes, inputs[0], inputs[3], **quantisation(*inputs))


def conv_transpose(attributes: Attributes, x: Any, w: Any, bias: Any = None) -> Any:
    keys = geometry(attributes, x.ndim - 2)
    length = np.array(x.shape[2:])
    unpadded = (length - 1) * keys["stride"] + reach(w, keys) + attributes.get("output_padding", 0)
    size = unpadded - keys["pad"] - keys["pad_end"]
    if "auto_pad" in attributes or "output_shape" in attributes:
        size = np.array(attributes.get("output_shape", length * keys["stride"]))
        keys |= split_padding(attributes, unpadded - size)
    return kreg.conv_transpose(x, w, bias=bias, size=size.tolist(), **keys)


def geometry(attributes: Attributes, axes: int) -> dict[str, Any]:
    pads = attributes.get("pads", [0] * 2 * axes)
    return {
        "stride": attributes.get("strides", 1),
        "dilation": attributes.get("dilations", 1),
        "groups": attributes.get("group", 1),
        "pad": pads[:axes],
        "pad_end": pads[axes:],
    }


def reach(w: Any, keys: dict[str, Any]) -> Any:
    return (np.array(w.shape[2:]) - 1) * keys["dilation"] + 1


def split_padding(attributes: Attributes, total: Any) -> dict[str, Any]:
    total = np.maximum(total, 0)
    first = total // 2 if attributes.get("auto_pad") == b"SAME_UPPER" else total - total // 2
    return {"pad": first.tolist(), "pad_end": (total - first).tolist()}


def zero_points(a_zero: Any, b_zero: Any) -> dict[str, Any]:
    return {name: zero.item() for name, zero in (("a_zero", a_zero), ("b_zero", b_zero)) if zero is not None}


def quantisation(*inputs: Any) -> dict[str, Any]:
    _, a_scale, a_zero, _, b_scale, b_zero, out_scale, out_zero = inputs
    return zero_points(a_zero, b_zero) | {
        "alpha": (a_scale * b_scale / out_scale).item(),
        "out_zero": out_zero.item(),
        "out_type": "u8" if out_zero.dtype == np.uint8 else "s8",
    }


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gemm": gemm,
    "MatMul": lambda _, a, b: kreg.matmul(a, b),
    "MatMulInteger": matmul_integer,
    "QLinearMatMul": qlinear_matmul,
    "Conv": conv,
    "ConvInteger": conv_integer,
    "QLinearConv": qlinear_conv,
    "ConvTranspose": conv_transpose,
}

GRAPHS = {path.parent: onnx.load(path).graph for path in sorted(NODES.glob("*/model.onnx"))}
CASES = {
    folder: graph.node[0] for folder, graph in GRAPHS.items() if [n.op_type in OPERATORS for n in graph.node] == [True]
}


def tensors(folder: Path, role: str) -> list[Any]:
    paths = sorted(folder.glob(f"test_data_set_0/{role}_*.pb"))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)).copy() for path in paths]


def test_every_operator_has_cases() -> None:
    assert {node.op_type for node in CASES.values()} == OPERATORS.keys()


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_node(folder: Path) -> None:
    node = CASES[folder]
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    result = OPERATORS[node.op_type](attributes, *tensors(folder, "input"))
    [expected] = tensors(folder, "output")
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(result, expected, rtol=1e-6 if expected.dtype.kind == "f" else 0)
