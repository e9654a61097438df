"""Imported weights against the decoders of their formats' own packages, and the product by them on NumPy arrays."""

import json
import pickle

import pytest

pytest.importorskip("numpy")
import kreg
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

rng = np.random.default_rng(0)


def random_bytes(*shape):
    return rng.integers(256, size=shape, dtype=np.uint8)


def random_scales(*shape, dtype=np.float16):
    return rng.uniform(0.01, 0.1, shape).astype(dtype)


def assert_decodes(weights, expected, rtol=0.0):
    """Both ways out of the imported weights: dequantising, and multiplying."""
    expected = np.asarray(expected, np.float32)
    weights = weights.map(np.asarray)
    assert weights.shape == expected.shape
    assert_allclose(weights.dequantize(), expected, rtol=rtol, atol=rtol * np.abs(expected).max())
    for matrix, values in zip(weights, expected, strict=True) if expected.ndim == 3 else [(weights, expected)]:
        x = rng.standard_normal((3, values.shape[1]), np.float32)
        error = np.abs(kreg.quantized_matmul(x, matrix) - x.astype(np.float64) @ values.T)
        assert (error <= (1e-5 + rtol) * np.abs(x).sum(1, keepdims=True) * np.abs(values).max(1)).all()


# ---- GGUF


@pytest.mark.parametrize(
    ("name", "halves", "bits"),
    [
        ("Q4_0", [0], 4.5),
        ("Q4_1", [0, 2], 5),
        ("Q8_0", [0], 8.5),
        ("Q4_K", [0, 2], 6),
        ("Q6_K", [208], 10),
        ("MXFP4", [], 4.25),
    ],
)
@pytest.mark.parametrize("rows", [(32,), (21,), (3, 17)], ids=str)
def test_gguf_agrees_with_its_package(name, halves, bits, rows):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType[name]
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random_bytes(*rows, 512 // block_weights, block_bytes)
    for at in halves:
        blocks[..., at : at + 2] = (rng.standard_normal((*blocks.shape[:-1], 1)) / 99).astype(np.float16).view(np.uint8)
    if not halves:
        blocks[..., 0] = rng.integers(110, 135, blocks.shape[:-1])
    data = blocks.reshape(*rows, -1)
    weights = kreg.import_weights(name, {"data": data})
    assert_decodes(weights, gguf.quants.dequantize(data, kind))
    assert rows != (32,) or weights.bits_per_weight == bits


def test_a_gguf_file_is_imported_as_its_reader_maps_it(tmp_path):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType.Q4_0
    data = gguf.quants.quantize(rng.standard_normal((40, 96), np.float32), kind)
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_tensor("ffn_up.weight", data, raw_dtype=kind)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    (tensor,) = gguf.GGUFReader(tmp_path / "model.gguf").tensors
    assert_decodes(
        kreg.import_weights(tensor.tensor_type.name, {"data": tensor.data}), gguf.quants.dequantize(data, kind)
    )


def test_narrower_scales_cost_fewer_bits_and_one_rounding():
    blocks = random_bytes(16, 144)
    blocks[:, :4] = random_scales(16, 2).view(np.uint8)
    exact, narrow = (kreg.import_weights("q4_k", {"data": blocks}, scale_type=name) for name in (None, "f16"))
    assert narrow.bits_per_weight == 5
    assert 0 < np.abs(narrow.dequantize() - exact.dequantize()).max() <= 2**-10 * np.abs(exact.dequantize()).max()


# ---- ONNX Runtime


def onnxruntime_weights(operator, tensors, **attributes):
    """The operator's weights, as its product with an identity."""
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    make = onnx.helper
    node = make.make_node(operator, ["x", *tensors], ["y"], domain="com.microsoft", **attributes)
    ends = [[make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    graph = make.make_graph([node], "", *ends, [onnx.numpy_helper.from_array(v, k) for k, v in tensors.items()])
    graph.name = operator
    opsets = [make.make_opsetid("", 21), make.make_opsetid("com.microsoft", 1)]
    model = make.make_model(graph, opset_imports=opsets, ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"x": np.eye(attributes["K"], dtype=np.float32)})[0].T


@pytest.mark.parametrize(("k", "group"), [(256, 128), (80, 16), (200, 64)])
@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed")])
def test_matmulnbits_agrees_with_onnxruntime(k, group, bits, zeros):
    n, groups = 19, -(-k // group)
    tensors = {"B": random_bytes(n, groups, group * bits // 8), "scales": random_scales(n * groups, dtype=np.float32)}
    if zeros == "packed":
        tensors["zero_points"] = random_bytes(n * -(-groups * bits // 8))
    if zeros == "float":
        tensors["zero_points"] = rng.uniform(0, 15, (n, groups)).astype(np.float32)
    expected = onnxruntime_weights("MatMulNBits", tensors, K=k, N=n, bits=bits, block_size=group)
    is_exact = zeros is None or (bits, zeros) == (4, "packed")
    assert_decodes(kreg.import_weights("MatMulNBits", tensors, k=k, group=group), expected, 0 if is_exact else 2e-7)


@pytest.mark.parametrize("k", [128, 96])  # the blocks of the second run on into the next row
@pytest.mark.parametrize("nested", [False, True])
def test_nf4_agrees_with_onnxruntime(k, nested):
    n, blocks = 200, 200 * k // 64
    state = {"quant_type": "nf4", "blocksize": 64, "shape": [n, k]}
    tensors = {"weight": random_bytes(n * k // 2, 1), "absmax": random_scales(blocks, dtype=np.float32)}
    absmax = tensors["absmax"]
    if nested:
        table, outer = np.linspace(-1, 1, 256, dtype=np.float32), random_scales(2, dtype=np.float32)
        tensors |= {"absmax": random_bytes(blocks), "nested_quant_map": table, "nested_absmax": outer}
        state |= {"nested_blocksize": 256, "nested_offset": 0.125}
        absmax = table[tensors["absmax"]] * outer.repeat(256)[:blocks] + np.float32(0.125)
    tensors["quant_state.bitsandbytes__nf4"] = np.frombuffer(json.dumps(state).encode(), np.uint8)
    inputs = {"B": tensors["weight"].ravel(), "absmax": absmax}
    expected = onnxruntime_weights("MatMulBnb4", inputs, K=k, N=n, block_size=64, quant_type=1)
    assert_decodes(kreg.import_weights("nf4", tensors), expected)


# ---- torchao


@pytest.mark.parametrize("rows", [(24,), (3, 24)], ids=str)
def test_mxfp4_agrees_with_torchao(rows):
    formats = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    import torch

    theirs = formats.MXTensor.to_mx(torch.randn(*rows, 96), torch.float4_e2m1fn_x2)
    expected = theirs.dequantize(torch.float32)
    assert_decodes(kreg.import_weights("mxfp4", {"blocks": theirs.qdata, "scales": theirs.scale}), expected)
    as_gpt_oss = {"blocks": theirs.qdata.view(torch.uint8).view(*rows, 3, 16), "scales": theirs.scale.view(torch.uint8)}
    assert_decodes(kreg.import_weights("mxfp4", as_gpt_oss), expected)


def test_nvfp4_agrees_with_torchao():
    formats = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    import torch

    experts = [
        formats.NVFP4Tensor.to_nvfp4(w, per_tensor_scale=formats.per_tensor_amax_to_scale(w.abs().max()))
        for w in (torch.randn(24, 80), 9 * torch.randn(24, 80))
    ]
    fields = {"weight": "qdata", "weight_scale": "scale", "weight_scale_2": "per_tensor_scale"}
    tensors = {name: torch.stack([getattr(each, field) for each in experts]) for name, field in fields.items()}
    expected = torch.stack([each.dequantize(torch.float32) for each in experts])
    assert_decodes(kreg.import_weights("nvfp4", tensors), expected, 2e-7)
    one = {name: tensor[1] for name, tensor in tensors.items()}
    assert_decodes(kreg.import_weights("nvfp4", one | {"input_scale": 1.0}), expected[1], 2e-7)


# ---- compressed-tensors


def compressed_tensors_weights(compressor, tensors, **arguments):
    package = pytest.importorskip("compressed_tensors")
    quantization = package.quantization
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=quantization.QuantizationArgs(**arguments))
    return package.BaseCompressor.get_value_from_registry(compressor).decompress(tensors, scheme)["weight"].float()


def as_torch(tensors):
    torch = pytest.importorskip("torch")
    return {name: torch.as_tensor(tensor) for name, tensor in tensors.items()}


def random_words(*shape):
    return random_bytes(*shape[:-1], 4 * shape[-1]).view(np.int32)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(("k", "group"), [(256, 64), (100, None)])
def test_packed_integers_agree_with_compressed_tensors(bits, symmetric, k, group):
    n, groups = 21, k // (group or k)
    tensors = {
        "weight_packed": random_words(n, -(-k * bits // 32)),
        "weight_scale": random_scales(n, groups).astype(np.float32),
        "weight_shape": [n, k],
    }
    if not symmetric:
        tensors["weight_zero_point"] = random_words(-(-n * bits // 32), groups)
    tensors = as_torch(tensors)
    strategy = "group" if group else "channel"
    expected = compressed_tensors_weights(
        "pack-quantized", tensors, num_bits=bits, symmetric=symmetric, strategy=strategy, group_size=group
    )
    assert_decodes(kreg.import_weights("compressed-tensors", tensors), expected)


@pytest.mark.parametrize("kind", ["int", "float"])
@pytest.mark.parametrize(("strategy", "shape"), [("tensor", (1,)), ("channel", (256, 1)), ("block", (2, 3))])
def test_bytes_agree_with_compressed_tensors(kind, strategy, shape):
    tensors = as_torch({"weight_scale": random_scales(*shape, dtype=np.float32), "input_scale": [1.0]})
    import torch

    tensors["weight"] = (40 * torch.randn(256, 384)).to(torch.int8 if kind == "int" else torch.float8_e4m3fn)
    blocks = [128, 128] if strategy == "block" else None
    expected = compressed_tensors_weights(
        f"{kind}-quantized", tensors, num_bits=8, type=kind, strategy=strategy, block_structure=blocks
    )
    assert_decodes(kreg.import_weights("compressed-tensors", tensors), expected)


def test_four_bit_floats_agree_with_compressed_tensors():
    tensors = as_torch(
        {"weight_packed": random_bytes(20, 48), "weight_scale": rng.integers(115, 130, (20, 3), np.uint8)}
    )
    import torch

    form = {"num_bits": 4, "type": "float"}
    expected = compressed_tensors_weights("mxfp4-pack-quantized", tensors, **form, strategy="group", group_size=32)
    assert_decodes(kreg.import_weights("compressed-tensors", tensors), expected)

    tensors["weight_scale"] = (448 * torch.rand(20, 6)).to(torch.float8_e4m3fn)
    tensors["weight_global_scale"] = torch.tensor([1234.5])
    expected = compressed_tensors_weights(
        "nvfp4-pack-quantized", tensors, **form, strategy="tensor_group", group_size=16
    )
    assert_decodes(kreg.import_weights("compressed-tensors", tensors), expected, 2**-8)  # it decodes to bf16


def test_awq_agrees_with_compressed_tensors():
    converters = pytest.importorskip("compressed_tensors.entrypoints.convert.converters.autoawq")
    scales = random_scales(2, 3, 40).astype(np.float32)
    stack = as_torch({"qweight": random_words(2, 192, 5), "qzeros": random_words(2, 3, 5), "scales": scales})
    expected = []
    for expert in range(2):
        theirs = converters.AutoAWQConverter(group_size=64).process({f"up.{k}": v[expert] for k, v in stack.items()})
        theirs = {name.removeprefix("up."): tensor for name, tensor in theirs.items()}
        expected.append(
            compressed_tensors_weights("pack-quantized", theirs, num_bits=4, symmetric=False, group_size=64)
        )
    assert_decodes(kreg.import_weights("awq", stack), np.stack(expected))


# ---- GPTQ, which none of those packages reads


def packed(fields, bits, axis):
    """Into 32-bit words along `axis`, lowest first."""
    runs = np.moveaxis(fields, axis, -1).astype(np.uint32)
    words = (runs.reshape(*runs.shape[:-1], -1, 32 // bits) << np.arange(0, 32, bits, dtype=np.uint32)).sum(-1)
    return np.moveaxis(words.astype(np.uint32).view(np.int32), -1, axis)


def gptq(bits=4, version=1, k=256, group=64, shuffled=False, zero=None, n=24):
    groups = -(-k // group)
    codes, scales = rng.integers(2**bits, size=(k, n)), random_scales(groups, n)
    zeros = rng.integers(2**bits, size=(groups, n)) if zero is None else np.full((groups, n), zero)
    index = (rng.permutation(k) if shuffled else np.arange(k)).astype(np.int32) // group
    stored = (zeros - (version == 1)) % 2**bits
    tensors = {"qweight": packed(codes, bits, 0), "qzeros": packed(stored, bits, 1), "scales": scales, "g_idx": index}
    return tensors, (scales[index].astype(np.float32) * (codes - zeros[index])).T


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("k", "group"), [(256, 64), (192, 128), (72, 72)])
def test_gptq(bits, version, shuffled, k, group):
    tensors, expected = gptq(bits, version, k, group, shuffled)
    weights = kreg.import_weights("gptq" if version == 1 else "gptq_v2", tensors)
    assert_decodes(weights, expected)
    assert (weights.order is not None) == (shuffled and group < k)


@pytest.mark.parametrize(("bits", "cost"), [(4, 4.125), (8, 8.125)])
def test_symmetric_gptq_stores_no_zeros_and_shows_a_wrong_label(bits, cost):
    for version, right, wrong in ((1, "gptq", "gptq_v2"), (2, "gptq_v2", "gptq")):
        tensors, expected = gptq(bits, version, group=128, zero=2 ** (bits - 1), n=32)
        weights = kreg.import_weights(right, tensors)
        assert_decodes(weights, expected)
        assert weights.bits_per_weight == cost
        with pytest.raises(ValueError, match=f"qzeros: .* format {right};"):
            kreg.import_weights(wrong, tensors)


def test_groups_that_the_shapes_leave_in_doubt_must_be_given():
    tensors, expected = gptq(k=192, group=128)
    del tensors["g_idx"]
    with pytest.raises(ValueError, match="group: must be given"):
        kreg.import_weights("gptq", tensors)
    assert_decodes(kreg.import_weights("gptq", tensors, group=128), expected)


# ---- Plain codes, and rounding


def test_plain_codes():
    codes, scales = rng.integers(16, size=(2, 18, 64), dtype=np.uint8), random_scales(2, 18, 2)
    wide = scales.astype(np.float32).repeat(32, -1)
    mins = -random_scales(2, 18, 2)
    weights = kreg.import_weights("plain", {"codes": codes, "scales": scales, "mins": mins}, type="u4")
    assert_decodes(weights, wide * codes + mins.repeat(32, -1))
    weights = kreg.import_weights("plain", {"codes": codes[0], "scales": scales[0], "zeros": 8}, type="u4")
    assert_decodes(weights, wide[0] * (codes[0] - 8.0))
    signed = random_bytes(18, 50).view(np.int8)
    weights = kreg.import_weights("plain", {"codes": signed, "scales": scales[0, :, 0], "zeros": -3})
    assert_decodes(weights, wide[0, :, :1] * (signed + 3.0))
    powers = {"codes": signed, "scales": np.full(18, 125, np.uint8)}
    assert_decodes(kreg.import_weights("plain", powers, scale_type="e8m0"), signed / 4)
    with pytest.raises(ValueError, match=r"scales: must be .*, not u8"):
        kreg.import_weights("plain", powers)


def test_every_f16_scale_is_kept_and_f32_is_rounded_as_numpy_rounds():
    def stored(scales, **options):
        ones = np.ones((len(scales), 1), np.int8)
        return kreg.import_weights("plain", {"codes": ones, "scales": scales}, **options).dequantize()[:, 0]

    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_array_equal(stored(every), every.astype(np.float32))
    finite = np.sort(every[np.isfinite(every)].astype(np.float32))
    ties = (finite[1:] + finite[:-1]) / 2
    near = np.concatenate([ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf))])
    assert_array_equal(stored(near, scale_type="f16"), near.astype(np.float16).astype(np.float32))


# Half the widest gap between two codes, over a group's largest magnitude; and the room for a scale that is rounded up.
WORST_ERRORS = {"u4": 1 / 15, "s8": 1 / 254, "e4m3": 1 / 28, "e2m1": 1 / 6, "nf4": 0.152}
SCALE_ROOM = {None: 1.01, "f32": 1.0001, "e8m0": 2, "e4m3": 1.13}


@pytest.mark.parametrize("code", WORST_ERRORS)
@pytest.mark.parametrize("scale_type", SCALE_ROOM)
@pytest.mark.parametrize("group", [16, 64, None])
def test_quantize_gives_each_weight_its_nearest_code(code, scale_type, group):
    weight = rng.standard_normal((2, 19, 104), np.float32) * 10 ** rng.uniform(-3, 2, (19, 1)).astype(np.float32)
    weight[0, 0], weight[0, 1] = 0, np.abs(weight[0, 1])
    if scale_type == "e4m3" and code in ("s8", "e4m3"):
        with pytest.raises(ValueError, match="e4m3 is for codes of 4 bits"):
            kreg.quantize(weight, code, group=group, scale_type=scale_type)
        return
    weights = kreg.quantize(weight, code, group=group, scale_type=scale_type)
    values, starts = weights.dequantize(), np.arange(0, 104, group or 104)
    reach, error = (np.maximum.reduceat(np.abs(each), starts, -1) for each in (weight, values - weight))
    assert (error <= WORST_ERRORS[code] * SCALE_ROOM[scale_type] * reach).all()
    assert_decodes(weights, values)


# ---- Refusals


def changed(tensors, **changes):
    return tensors | {name: change(tensors.get(name)) for name, change in changes.items()}


GPTQ = gptq(shuffled=True)[0]
PLAIN = {"codes": np.zeros((4, 64), np.uint8), "scales": np.ones((4, 2), np.float32)}
FLOAT = {"weight": np.ones((4, 96), np.float32)}


@pytest.mark.parametrize(
    ("format", "tensors", "options", "error", "message"),
    [
        ("q5_k", {"data": random_bytes(2, 176)}, {}, ValueError, "format: q5_k is not one of gptq, "),
        ("q4_k", {"data": random_bytes(2, 176)}, {}, ValueError, r"data: .* 144-byte blocks, .* \[2, 176\]"),
        ("q4_0", {"data": random_bytes(18)}, {}, ValueError, "data: must have 2 axes"),
        ("q4_0", {"data": random_bytes(0, 18)}, {}, ValueError, "data: must have from 1 to"),
        ("q4_0", {"data": random_bytes(1, 1, 1, 1, 18)}, {}, ValueError, "data: has 5 axes"),
        ("q4_0", {"data": random_bytes(2, 18)}, {"k": 64}, ValueError, "k: is given as 64, but the tensors make it 32"),
        ("q4_0", {"data": random_bytes(2, 18)}, {"scale_type": "e8m0"}, ValueError, "scale_type: "),
        ("q4_0", {"data": [[0] * 18]}, {}, TypeError, "not list"),
        ("q4_0", {}, {}, ValueError, "tensors: holds no array"),
        ("gptq", changed(GPTQ, qzeros=lambda _: None), {}, ValueError, "qzeros: gptq needs .* got qweight, scales"),
        ("gptq", changed(GPTQ, bias=lambda _: np.ones(24)), {}, ValueError, "bias: is no part of"),
        ("gptq", changed(GPTQ, qweight=np.float32), {}, ValueError, "qweight: must be s32 or u32, not f32"),
        ("gptq", changed(GPTQ, qweight=np.int16), {}, TypeError, "qweight: kreg has no type for int16"),
        ("gptq", changed(GPTQ, qweight=lambda q: q.astype(">i4")), {}, TypeError, "qweight: .* >i4"),
        ("gptq", changed(GPTQ, scales=np.transpose), {}, ValueError, "scales: must have the shape"),
        ("gptq", changed(GPTQ, qzeros=lambda z: z[1:]), {}, ValueError, r"qzeros: must have the shape \[4, 3\]"),
        ("gptq", changed(gptq(n=32)[0], qzeros=lambda z: z[:, :3]), {}, NotImplementedError, "codes of 3 bits"),
        ("gptq", changed(GPTQ, g_idx=lambda g: g + 1), {}, ValueError, "g_idx: must deal"),
        ("gptq", changed(GPTQ, g_idx=lambda g: g[1:]), {}, ValueError, "g_idx: must have the shape"),
        ("gptq", GPTQ, {"group": 128}, ValueError, "group: is given as 128"),
        ("awq", changed(GPTQ, g_idx=lambda _: None), {}, ValueError, "scales: must have the shape"),
        ("matmulnbits", {"B": random_bytes(2, 1, 16), "scales": random_scales(2)}, {}, ValueError, "k: must be given"),
        (
            "mxfp4",
            {"blocks": random_bytes(2, 2, 16), "scales": random_bytes(2, 3)},
            {},
            ValueError,
            "blocks: must have",
        ),
        ("nf4", {"weight": random_bytes(64), "absmax": random_scales(3)}, {"n": 2, "k": 64}, ValueError, "absmax: "),
        (
            "nf4",
            {"weight": random_bytes(32), "absmax": random_scales(1), "quant_map": np.zeros(16, np.float32)},
            {"n": 1, "k": 64},
            NotImplementedError,
            "quant_map: is not NF4's",
        ),
        ("plain", PLAIN, {}, ValueError, "type: must say"),
        (
            "plain",
            changed(PLAIN, codes=lambda c: c + 16),
            {"type": "u4"},
            ValueError,
            "codes: row 0 has a code past 15",
        ),
        ("plain", changed(PLAIN, scales=lambda s: s[:3]), {"type": "u4"}, ValueError, "scales: must have a row for"),
        ("plain", PLAIN | {"zeros": 1}, {"type": "nf4"}, ValueError, "zeros: codes of nf4 take none"),
        ("plain", PLAIN | {"scales": 1e6}, {"type": "u4", "scale_type": "f16"}, ValueError, "f16 cannot hold"),
        ("float", FLOAT, {"type": "int4"}, ValueError, "type: must be one of u4, "),
        ("float", FLOAT, {"type": "u4", "group": 48}, ValueError, "group: "),
        ("float", FLOAT, {"type": "u4", "group": 0}, ValueError, "group: must be positive"),
        (
            "float",
            changed(FLOAT, weight=lambda w: w * np.nan),
            {"type": "s8"},
            ValueError,
            "weight: row 0 .* not finite",
        ),
        ("float", changed(FLOAT, weight=lambda w: -w * np.inf), {"type": "u4"}, ValueError, "not finite"),
    ],
)
def test_a_mistake_is_named(format, tensors, options, error, message):
    with pytest.raises(error, match=message):
        kreg.import_weights(format, tensors, **options)


# ---- The product


def test_the_product_takes_the_epilogue_and_any_leading_axes():
    weights = kreg.quantize(rng.standard_normal((40, 96)), "e2m1", group=16, scale_type="e4m3")
    x, residual = rng.standard_normal((2, 3, 96), np.float32), rng.standard_normal((2, 3, 40), np.float32)
    bias, scale = rng.standard_normal((2, 40), np.float32)
    sums = x @ weights.dequantize().T
    result = kreg.quantized_matmul(x, weights, bias=bias, col_scale=scale, residual=residual, activation="relu")
    assert_allclose(result, np.maximum(sums * scale + bias + residual, 0), atol=1e-4)
    assert_allclose(kreg.quantized_matmul(x[0, 0], weights), sums[0, 0], atol=1e-4)
    assert_allclose(kreg.quantized_matmul(x.astype(np.float16), weights), sums, atol=0.05)
    assert kreg.quantized_matmul(x[:0], weights).shape == (0, 3, 40)
    gates, ups = np.split(sums, 2, -1)
    gated = kreg.quantized_matmul(x, weights, gate="halves", activation="silu")
    assert_allclose(gated, gates / (1 + np.exp(-gates)) * ups, atol=1e-3)


@pytest.mark.parametrize("scale_type", [None, "e4m3"])
def test_a_stack_of_experts_multiplies_ranges_of_rows(scale_type):
    weights = kreg.quantize(rng.standard_normal((3, 24, 64)), group=32, scale_type=scale_type)
    x, bias = rng.standard_normal((7, 64), np.float32), rng.standard_normal((3, 24), np.float32)
    expert_of = np.array([0, 0, 2, 2, 2, 2, 2])
    result = kreg.quantized_matmul(x, weights, bias=bias, ends=np.array([2, 2, 7], np.int32))
    assert_allclose(result, np.einsum("mk,mnk->mn", x, weights.dequantize()[expert_of]) + bias[expert_of], atol=1e-4)
    if scale_type is None:
        assert_allclose(kreg.quantized_matmul(x, weights), x @ weights.dequantize().swapaxes(1, 2), atol=1e-4)
    else:
        with pytest.raises(ValueError, match="each have their own"):
            kreg.quantized_matmul(x, weights)


def test_weights_are_saved_as_their_form_and_arrays():
    weights = kreg.import_weights("gptq", GPTQ)
    for again in (pickle.loads(pickle.dumps(weights)), kreg.QuantizedWeights(weights.form, **weights.arrays())):
        assert_array_equal(again.dequantize(), weights.dequantize())
    with pytest.raises(ValueError, match=r"scales: must be uint8 of shape \(4, 48\)"):
        kreg.QuantizedWeights(weights.form, **weights.arrays() | {"scales": weights.scales[1:]})
    with pytest.raises(ValueError, match="order: must name each input once"):
        kreg.QuantizedWeights(weights.form, **weights.arrays() | {"order": np.zeros(256, np.int32)}).dequantize()
    with pytest.raises(ValueError, match="form: "):
        kreg.QuantizedWeights(weights.form + " m=1", **weights.arrays())


def test_the_product_names_a_wrong_input():
    for weights in (kreg.import_weights("gptq", GPTQ), kreg.quantize(np.ones((8, 256)))):
        with pytest.raises(ValueError, match="x: must end in an axis of 256"):
            kreg.quantized_matmul(np.ones((2, 255), np.float32), weights)
        with pytest.raises(TypeError, match=r"x: .* not f64"):
            kreg.quantized_matmul(np.ones((2, 256)), weights)
    with pytest.raises(kreg.LayoutError, match="evenly spaced rows"):
        kreg.quantized_matmul(np.ones((2, 3, 256), np.float32)[:, :2], weights)
    with pytest.raises(TypeError, match=r"weights: expected kreg\.QuantizedWeights"):
        kreg.quantized_matmul(np.ones((2, 8)), np.ones((8, 8)))
