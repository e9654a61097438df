"""The commands behind the figures, the most important first."""

from dataclasses import dataclass
from enum import Enum, auto

from scripts.random_workload import EVERYDAY_KINDS

WORKLOADS = "configs/workloads"
LARGE, RESNET = f"{WORKLOADS}/gemm_large.toml", f"{WORKLOADS}/conv_resnet50.toml"
CUBE = "op=gemm m=4096 n=4096 k=4096"
BRIEFLY = "--seconds 0.03"
OTHER_MODELS = "bert_masked mobilenet regnet vgg swin gpt2 'mixtral*' 'train*'"

# Made in the results' folder. Blocks of 32 channels do not divide the stem's 3.
RANDOM, EVERYDAY, NO_STEM = "random.toml", "random_everyday.toml", "resnet50_no_stem.toml"
# The arguments of scripts.random_workload. No cost was fitted to these seeds.
DRAWN = {RANDOM: "--seed 2028 --count 120", EVERYDAY: "--seed 3002 --count 500 --everyday gemm conv dwconv"}

GEMM_TYPES = {
    "bf16": "type=bf16",
    "f16": "type=f16",
    "e4m3": "type=e4m3",
    "e4m3_fast": "type=e4m3 fast_accum=true",
    "tf32": "type=tf32",
    "s8": "type=s8",
}
SIMT_TYPES = ("f32", "f64", "cf32", "cf64")
CUBES = {
    # These two are close, so each runs until the card's power limit has set its clock.
    "bf16": "type=bf16 b_layout=col --seconds 1",
    "bf16_relu": "type=bf16 b_layout=col bias=bf16 activation=relu --seconds 1",
    "s8": "type=s8 b_layout=col",
    "s8_scaled": "type=s8 b_layout=col row_scale=true col_scale=true out_type=f16",
    "e4m3": "type=e4m3 b_layout=col",
    "e4m3_scaled": "type=e4m3 b_layout=col row_scale=true col_scale=true out_type=bf16",
    "s8_interleaved": "type=s8 a_layout=col32 b_layout=row32 out_layout=col32",
    "s4": "type=s4 b_layout=col",
    "s4_interleaved": "type=s4 a_layout=col64 b_layout=row64 out_layout=col64",
    "b1": "type=b1 b_layout=col",
}
CONVOLUTIONS = {
    "nhwc": RESNET,
    "nchw": f"{RESNET} layout=nchw",
    "n1": f"{RESNET} n=1 pass=fprop",
    "f32": f"{RESNET} type=f32 pass=fprop",
    "tf32": f"{NO_STEM} type=tf32 layout=nchw n=32",
    "other": f"{WORKLOADS}/conv_other.toml",
    "everyday": f"{WORKLOADS}/conv_everyday.toml",
}
EPILOGUES = {
    "plain": "",
    "relu": "bias=f16 activation=relu ",
    "silu": "bias=f16 activation=silu ",
    "residual": "bias=f16 activation=relu beta=1 ",
}
QUANTISED = {
    f"{type}_{layout}": f"{NO_STEM} pass=fprop type={type} out_type={type} layout={layout}"
    for type, layouts in (("s8", ("nhwc", "nchw4", "nchw32", "nchw64")), ("s4", ("nhwc", "nchw64")), ("u4", ("nhwc",)))
    for layout in layouts
}
DEPTHWISE = {
    "f16": f"{WORKLOADS}/dwconv_large.toml",
    "small": f"{WORKLOADS}/dwconv_small.toml",
}
# These meet no peer, since cuDNN's search is slow on them.
DEPTHWISE_VARIANTS = {"nchw": "layout=nchw", "nhwc": "layout=nhwc", "f32": "type=f32"}
# What holds the peers to the same instructions.
CPU_LEVELS = {
    "x86v3": "OPENBLAS_CORETYPE=Haswell ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2",
    "x86v4": "OPENBLAS_CORETYPE=SkylakeX",
}
CPU_WORKLOADS = {
    "gemm_simt": "type=f32,f64",
    **dict.fromkeys(("conv_resnet50", "dwconv_small", "dwconv_large"), "type=f32 pass=fprop n=4"),
}


class Needs(Enum):
    TURNS_ON_GPU = auto()  # it takes --lock and --shard
    WHOLE_GPU = auto()
    CPU = auto()


@dataclass(frozen=True)
class Measurement:
    """Its result is what the command prints. Shards of some twenty rows keep one long list from being left for last."""

    command: str
    shards: int = 1
    needs: Needs = Needs.TURNS_ON_GPU


def _bench(words: str, shards: int = 1, needs: Needs = Needs.TURNS_ON_GPU) -> Measurement:
    return Measurement(f"kreg bench --json {words}", shards, needs)


def _convolution(name: str, words: str, shards: int, *, search: bool = False) -> dict[str, Measurement]:
    """Against both peers. Of three shards, each holds one pass, so no two meet the same slow engines.

    PyTorch's own search repeats that of `--vs cudnn`, so it is kept for the layers where it is quick.
    """
    pytorch = f"python3 -m scripts.time_pytorch {words} {BRIEFLY}" + (" --search" if search else "")
    return {
        name: _bench(f"{words} --vs cudnn {BRIEFLY}", shards),
        f"pytorch_{name}": Measurement(pytorch, (shards + 2) // 3),
    }


def _everyday(op: str) -> str:
    return " ".join([EVERYDAY, *(f"--filter '{kind.__name__}_*'" for kind in EVERYDAY_KINDS[op])])


def _cpu(level: str, words: str) -> Measurement:
    command = f"python3 -m scripts.compare_cpu --seconds 1 {WORKLOADS}/{words} 'kernel=*_{level}_*'"
    return Measurement(f"env {CPU_LEVELS[level]} {command}", needs=Needs.CPU)


MEASUREMENTS = {
    **_convolution("conv_nhwc", CONVOLUTIONS["nhwc"], 6),
    "gemm_everyday": _bench(f"{WORKLOADS}/gemm_everyday.toml --vs cublas {BRIEFLY}", 2),
    **_convolution("conv_everyday", CONVOLUTIONS["everyday"], 4),
    **_convolution("depthwise_everyday", f"{WORKLOADS}/dwconv_everyday.toml", 3, search=True),
    **{f"epilogue_{name}": _bench(f"{RESNET} pass=fprop {words}{BRIEFLY}") for name, words in EPILOGUES.items()},
    **{f"cube_{name}": _bench(f"{CUBE} {words}") for name, words in CUBES.items()},
    "decode": _bench(f"{WORKLOADS}/gemm_decode.toml --vs cublas"),
    "awkward": _bench(f"{WORKLOADS}/gemm_awkward.toml --vs cublas"),
    **{f"large_{name}": _bench(f"{LARGE} {words} --vs cublas") for name, words in GEMM_TYPES.items()},
    **_convolution("depthwise_small", DEPTHWISE["small"], 3, search=True),
    **_convolution("conv_nchw", CONVOLUTIONS["nchw"], 6),
    **_convolution("conv_n1", CONVOLUTIONS["n1"], 2),
    **_convolution("conv_f32", CONVOLUTIONS["f32"], 2),
    **_convolution("conv_other", CONVOLUTIONS["other"], 1),
    **_convolution("conv_tf32", CONVOLUTIONS["tf32"], 6),
    **_convolution("depthwise_f16", DEPTHWISE["f16"], 3),
    **{f"simt_{type}": _bench(f"{WORKLOADS}/gemm_simt.toml type={type} --vs cublas") for type in SIMT_TYPES},
    "mma": _bench(f"{LARGE} 'kernel=*_mma_*' --vs cublas"),
    "random_gemm": _bench(f"{_everyday('gemm')} --vs cublas {BRIEFLY}", 8),
    **_convolution("random_conv", _everyday("conv"), 11),
    **_convolution("random_dwconv", _everyday("dwconv"), 5),
    "conv_s8": _bench(f"{RESNET} pass=fprop type=s8 out_type=s8 --seconds 0.01"),
    **{f"quantised_{name}": _bench(f"{words} --seconds 0.01") for name, words in QUANTISED.items()},
    **_convolution("depthwise_n1", f"{DEPTHWISE['f16']} n=1", 3),
    **{
        f"depthwise_{name}": _bench(f"{DEPTHWISE['f16']} {words} --seconds 0.01")
        for name, words in DEPTHWISE_VARIANTS.items()
    },
    "random_candidates": _bench(f"{RANDOM} --all-kernels --seconds 0.01", 11),
    "host": _bench("--latency op=gemm type=bf16 m=16,4096 n=4096 k=4096 b_layout=col --vs cublas", 1, Needs.WHOLE_GPU),
    **{
        f"collectives_{name}": _bench(f"{WORKLOADS}/collectives.toml {BRIEFLY}{words}", 1, Needs.WHOLE_GPU)
        for name, words in {"registered": "", "staged": " --transport staged"}.items()
    },
    "models": Measurement("python3 -m scripts.time_models", needs=Needs.WHOLE_GPU),
    "other_models": Measurement(f"python3 -m scripts.time_models {OTHER_MODELS}", needs=Needs.WHOLE_GPU),
    "weights": Measurement("python3 -m scripts.time_quantized kreg", needs=Needs.WHOLE_GPU),
    "decode_step": Measurement("python3 -m scripts.time_decode --sequences 1 16", needs=Needs.WHOLE_GPU),
    "experts": Measurement("python3 -m scripts.time_experts --layers", needs=Needs.WHOLE_GPU),
    "older_gpus": Measurement("python3 -m scripts.time_cutlass build-80on90/plugins", needs=Needs.WHOLE_GPU),
    "dropin": Measurement("python3 -m scripts.time_dropin", needs=Needs.WHOLE_GPU),
    "python_latency": Measurement("python3 tests/python/latency.py", needs=Needs.WHOLE_GPU),
    "python_replknet": Measurement("python3 examples/replknet.py", needs=Needs.WHOLE_GPU),
    **{
        f"cpu_{level}_{name}": _cpu(level, f"{name}.toml {words}")
        for level in CPU_LEVELS
        for name, words in CPU_WORKLOADS.items()
    },
    "size": Measurement("python3 -m gen report build-test", needs=Needs.CPU),
}
