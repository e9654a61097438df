"""Times whole models on PyTorch and on kreg, and prints the table in Markdown. It needs a GPU, timm and transformers.

    python3 -m scripts.time_models               # the models of the README's table
    python3 -m scripts.time_models 'train*' '*'  # globs on the names in CASES

Each side is captured in a CUDA graph, and the sides are replayed in turn. The weights are random. Inference is in f16,
and Inductor freezes its weights. A training step is the forward and backward passes, under autocast to bf16.
The peer's time over kreg's stands in brackets, and the errors are in the order of the columns.
"""

import argparse
import copy
import fnmatch
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import kreg.torch
import timm
import torch
import torch._inductor.config
import transformers
from torch import Tensor, nn

from scripts.time_pytorch import device_lock

WARM_UP_CALLS = 3
TURN_MS = 20
MAIN_CASES = 6
PROFILED_KERNELS = 15
PADDING = 3000  # tokens up to this one count as padding


class Hidden(nn.Module):
    """A model of transformers, giving only its last hidden state."""

    def __init__(self, name: str, masked: bool = False, **settings: object) -> None:
        super().__init__()
        self.masked = masked
        self.model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings))
        for buffer in self.buffers():  # rounded later, rotary frequencies would drown every other error
            buffer.copy_(buffer.bfloat16() if buffer.is_floating_point() else buffer)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, attention_mask=tokens > PADDING if self.masked else None).last_hidden_state


@dataclass(frozen=True)
class Case:
    title: str
    make_model: Callable[[], nn.Module]
    make_input: Callable[[], Tensor]
    channels_last: bool = False
    training: bool = False
    dtype: torch.dtype = torch.float16  # of inference


def vision(title: str, name: str, batch: int, channels_last: bool = True, training: bool = False) -> Case:
    images = partial(torch.randn, batch, 3, 224, 224)
    return Case(f"{title}, batch {batch}", partial(timm.create_model, name), images, channels_last, training)


def text(title: str, make_model: Callable[[], nn.Module], batch: int, length: int, training: bool = False) -> Case:
    return Case(
        f"{title}, {batch} x {length}", make_model, partial(torch.randint, 30000, (batch, length)), False, training
    )


# With dropout, the sides' results could not be compared.
BERT = partial(Hidden, "bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
# Two layers as wide as Llama-3-8B's, and one of Mixtral's.
LLAMA = partial(Hidden, "llama", num_hidden_layers=2, intermediate_size=14336, num_key_value_heads=8, use_cache=False)
MIXTRAL = partial(Hidden, "mixtral", num_hidden_layers=1, use_cache=False)
CASES = {
    "resnet50": vision("ResNet-50", "resnet50", 64),
    "resnet50_one": vision("ResNet-50", "resnet50", 1),
    "convnext": vision("ConvNeXt-T", "convnext_tiny", 64),
    "efficientnet": vision("EfficientNet-B0", "efficientnet_b0", 64),
    "vit": vision("ViT-B/16", "vit_base_patch16_224", 64),
    "bert": text("BERT-base", BERT, 8, 384),
    "bert_masked": text("BERT-base with a mask", partial(BERT, masked=True), 8, 384),
    "resnet50_nchw": vision("ResNet-50, channels first", "resnet50", 1, channels_last=False),
    "mobilenet": vision("MobileNetV3-L", "mobilenetv3_large_100", 64),
    "regnet": vision("RegNetY-3.2GF", "regnety_032", 64),
    "vgg": vision("VGG-16", "vgg16", 64),
    "swin": vision("Swin-T", "swin_tiny_patch4_window7_224", 64),
    "gpt2": text("GPT-2", partial(Hidden, "gpt2", use_cache=False), 8, 512),
    "densenet": vision("DenseNet-121", "densenet121", 64),
    "llama": text("2 layers of Llama-3-8B", LLAMA, 2, 1024),
    "mixtral": replace(text("1 layer of Mixtral, bf16", MIXTRAL, 4, 1024), dtype=torch.bfloat16),
    "mixtral_decode": replace(text("1 layer of Mixtral, bf16", MIXTRAL, 32, 1), dtype=torch.bfloat16),
    "train_resnet50": vision("training ResNet-50", "resnet50", 64, training=True),
    "train_bert": text("training BERT-base", BERT, 8, 384, training=True),
}
PAIRS = {"eager": ("stock", "enable"), "compiled": ("inductor", "kreg")}  # the peer, then kreg
HEADINGS = {"eager": "stock, ms | `enable()`, ms", "compiled": 'Inductor, ms | `backend="kreg"`, ms'}


def build(case: Case) -> tuple[nn.Module, Tensor]:
    """In f32, with batch norms that neither erase a branch nor let the values grow."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, x = case.make_model(), case.make_input()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.data.clamp_(min=0.1)
            layer.momentum = 1.0
    if case.channels_last:
        model, x = model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=False):
        model.train()(x)
    return model.train(case.training), x


def step(model: nn.Module, x: Tensor, training: bool, autocast: bool = True) -> list[Tensor]:
    """The result, or the gradients."""
    if not training:
        with torch.no_grad():
            return [model(x)]
    with torch.autocast("cuda", torch.bfloat16, enabled=autocast, cache_enabled=False):
        loss = model(x).flatten()[::7].float().mean()  # batch norm would cancel a gradient that all inputs shared
    return [grad for grad in torch.autograd.grad(loss, list(model.parameters()), allow_unused=True) if grad is not None]


def flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.float().flatten() for tensor in tensors])


def reference(case: Case, model: nn.Module, x: Tensor) -> Tensor:
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        return flat(step(model, x, case.training, autocast=False))


def variant(side: str, case: Case, model: nn.Module, x: Tensor) -> tuple[nn.Module, Tensor]:
    """A side's own copy of the model, and its input."""
    model = copy.deepcopy(model)
    if not case.training:
        model, x = model.to(case.dtype), x.to(case.dtype) if x.is_floating_point() else x
    return torch.compile(model, backend=side, dynamic=False) if side in PAIRS["compiled"] else model, x


def settings(side: str) -> AbstractContextManager[object]:
    if side == "inductor":
        return torch._inductor.config.patch(freezing=True)  # type: ignore[no-any-return]
    return kreg.torch.enable() if side == "enable" else nullcontext()


class Side:
    """One way to run a case, captured in a graph."""

    def __init__(self, name: str, case: Case, model: nn.Module, x: Tensor, expected: Tensor) -> None:
        self.name = name
        self.step = partial(step, *variant(name, case, model, x), case.training)
        self.graph = torch.cuda.CUDAGraph()
        self.capture()
        self.graph.replay()
        self.error = float((flat(self.results) - expected).norm() / expected.norm())

    def capture(self) -> None:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with settings(self.name), torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                self.step()
            with torch.cuda.graph(self.graph, stream=stream):
                self.results = self.step()

    def milliseconds(self, replays: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.graph.replay()
        start.record()
        for _ in range(replays):
            self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end) / replays)

    def kernels(self) -> list[tuple[str, float]]:
        """The name and microseconds of each kernel of a replay, counted from the end of the kernel before it."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self.milliseconds(1)
        events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        events.sort(key=lambda event: event.time_range.end)
        last = events[len(events) // 2 :]  # the first replay warmed up
        ends = [last[0].time_range.start, *(event.time_range.end for event in last)]
        return [(event.name, event.time_range.end - before) for event, before in zip(last, ends, strict=False)]


def prepare(case: Case, pairs: list[str]) -> list[Side]:
    model, x = build(case)
    expected = reference(case, model, x)
    return [Side(name, case, model, x, expected) for pair in pairs for name in PAIRS[pair]]


def time_in_turns(sides: Sequence[Side], turns: int) -> list[float]:
    replays = {side: max(1, round(TURN_MS / side.milliseconds(1))) for side in sides}
    times: dict[Side, list[float]] = {side: [] for side in sides}
    for turn in range(turns):
        for side in sides if turn % 2 else reversed(sides):
            times[side].append(side.milliseconds(replays[side]))
    return [statistics.median(times[side]) for side in sides]


def row(case: Case, sides: list[Side], times: list[list[float]]) -> str:
    cells = [case.title]
    for theirs, ours in times:
        cells += [f"{theirs:.3g}", f"{ours:.3g} ({theirs / ours:.2f})"]
    cells.append(", ".join(f"{side.error:.1e}" for side in sides))
    return f"| {' | '.join(cells)} |"


def print_profile(side: Side) -> None:
    totals: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for name, microseconds in side.kernels():
        totals[name] += round(microseconds * 1000)
        calls[name] += 1
    print(f"{side.name}: {calls.total()} kernels", file=sys.stderr)
    for name, nanoseconds in totals.most_common(PROFILED_KERNELS):
        print(f"{nanoseconds / 1000:9.1f} us {calls[name]:4} x {name:.100}", file=sys.stderr)


def measure(case: Case, options: argparse.Namespace) -> None:
    torch.compiler.reset()
    with device_lock(options.lock, alone=False):  # Inductor and cuDNN time kernels, which would disturb others
        sides = prepare(case, options.pairs)
    with device_lock(options.lock, alone=True):
        # A pair at a time: a GPU at its power limit is slowed by what ran just before.
        pairs = zip(sides[::2], sides[1::2], strict=True)
        print(row(case, sides, [time_in_turns(pair, options.turns) for pair in pairs]), flush=True)
        for side in sides if options.profile else ():
            print_profile(side)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("globs", nargs="*", default=list(CASES)[:MAIN_CASES], help=", ".join(CASES))
    parser.add_argument("--turns", type=int, default=8, help="of each side (default: %(default)s)")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS), help="of sides (default: both)")
    parser.add_argument("--profile", action="store_true", help="list each side's longest kernels on standard error")
    parser.add_argument("--lock", type=Path, help="take turns on the device with the processes that name this file")
    options = parser.parse_args()
    for glob in options.globs:
        if not fnmatch.filter(CASES, glob):
            parser.error(f"no case is named {glob}")
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    torch.backends.cudnn.benchmark = True

    print(f"| model | {' | '.join(HEADINGS[pair] for pair in options.pairs)} | errors against f32 |")
    print("|---" * (2 + 2 * len(options.pairs)) + "|")
    for name in dict.fromkeys(name for glob in options.globs for name in fnmatch.filter(CASES, glob)):
        measure(CASES[name], options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
