"""The tables of docs/performance.md, by the name in each one's marker."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from scripts.figures.measurements import (
    CPU_LEVELS,
    CPU_WORKLOADS,
    CUBES,
    DEPTHWISE,
    DEPTHWISE_VARIANTS,
    EPILOGUES,
    GEMM_TYPES,
    QUANTISED,
    SIMT_TYPES,
)
from scripts.figures.results import Results, Row, capped_mean, compared, mean_ratio, of_pass, total_ratio, total_us

CLIFF = 0.7
PRINTED_TABLES = ("models", "other_models", "dropin", "weights", "decode_step", "experts", "older_gpus")
PASSES = ("fprop", "dgrad", "wgrad")
MEANS: dict[str, Callable[[list[Row]], float]] = {"geometric mean": mean_ratio, "capped mean": capped_mean}


def table(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cells) + " |\n"

    return line(head) + "|---" * len(head) + "|\n" + "".join(map(line, lines))


def time(us: float) -> str:
    return f"{us:.1f}" if us < 100 else f"{us:.0f}"


def ratio(value: float) -> str:
    return f"{value:.2f}" if value < 4 else f"{value:.1f}" if value < 20 else f"{value:.0f}"


def cell(row: Row) -> str:
    if math.isnan(row.us):
        return "not served"
    return f"{time(row.us)} ({'no peer' if math.isnan(row.ratio) else ratio(row.ratio)})"


def worst(rows: Iterable[Row]) -> str:
    row = min(compared(rows), key=lambda row: row.ratio)
    return f"{ratio(row.ratio)}, `{row.name}`" + ("" if row.word("op") == "gemm" else f" {row.which_pass}")


def side_by_side(columns: dict[str, list[Row]]) -> str:
    cells = [{row.name: cell(row) for row in rows} for rows in columns.values()]
    names = dict.fromkeys(name for column in cells for name in column)
    lines = [[f"`{name}`", *(column.get(name, "") for column in cells)] for name in names]
    means = [[title, *(ratio(mean(rows)) for rows in columns.values())] for title, mean in MEANS.items()]
    return table(["row", *columns], [*lines, *means])


def passes_of(rows: list[Row]) -> dict[str, list[Row]]:
    return {which: part for which in PASSES if (part := of_pass(rows, which))}


def summary(rows: list[Row]) -> list[str]:
    return [*(ratio(mean(rows)) for mean in MEANS.values()), worst(rows)]


def by_pass(workloads: dict[str, list[Row]]) -> str:
    lines = [
        [title if index == 0 else "", which, ratio(total_ratio(part)), *summary(part)]
        for title, rows in workloads.items()
        for index, (which, part) in enumerate(passes_of(rows).items())
    ]
    return table(["workload", "pass", "total times", *MEANS, "worst row"], lines)


def large(results: Results) -> str:
    return side_by_side({name: results.rows(f"large_{name}") for name in GEMM_TYPES})


def decode(results: Results) -> str:
    rows = results.rows("decode")
    heights = dict.fromkeys(row.word("m") for row in rows)
    layers = dict.fromkeys(row.name.rpartition("_")[0] for row in rows)
    lines = [[f"`{layer}`", *(cell(row) for row in rows if row.name.rpartition("_")[0] == layer)] for layer in layers]
    means = f"Geometric mean: {ratio(mean_ratio(rows))}. Capped mean: {ratio(capped_mean(rows))}."
    return table(["layer", *(f"m = {m}" for m in heights)], lines) + f"\n{means}\n"


def awkward(results: Results) -> str:
    rows = results.rows("awkward")
    aligned = mean_ratio(row for row in rows if int(row.word("n")) % 8 == 0)
    return side_by_side({"bf16": rows}) + f"\nGeometric mean of the aligned rows: {ratio(aligned)}.\n"


def gemm_everyday(results: Results) -> str:
    return side_by_side({"µs (ratio)": results.rows("gemm_everyday")})


def cubes(results: Results) -> str:
    lines = [
        [f"`{words.partition(' --')[0]}`", time(results.rows(f"cube_{name}")[0].us)] for name, words in CUBES.items()
    ]
    return table(["m = n = k = 4096", "µs"], lines)


def portable(results: Results) -> str:
    simt = side_by_side({type: results.rows(f"simt_{type}") for type in SIMT_TYPES})
    return simt + "\n" + side_by_side({"bf16 on `mma.sync`": results.rows("mma")})


def convolution(results: Results) -> str:
    variants = {"nhwc": "conv_resnet50", "nchw": "layout=nchw", "n1": "n=1", "f32": "type=f32"}
    resnet = {f"`{title}`": results.resnet(f"conv_{name}") for name, title in variants.items()}
    resnet["`type=tf32 layout=nchw n=32`, no stem"] = results.convolution("conv_tf32")
    return by_pass(resnet | {"`conv_other`": results.convolution("conv_other")})


def epilogues(results: Results) -> str:
    totals = {words.strip(): total_us(results.rows(f"epilogue_{name}")) for name, words in EPILOGUES.items()}
    lines = [[f"`{words}`" if words else "none", time(us), ratio(us / totals[""])] for words, us in totals.items()]
    return table(["epilogue", "µs", "over the plain time"], lines)


def conv_everyday(results: Results) -> str:
    return side_by_side(passes_of(results.convolution("conv_everyday")))


def quantised(results: Results) -> str:
    f16, s8 = total_us(of_pass(results.rows("conv_nhwc"), "fprop")), total_us(results.rows("conv_s8"))
    totals = {name: total_us(results.rows(f"quantised_{name}")) for name in QUANTISED}
    lines = [[name.replace("_", " "), time(us), ratio(totals["s8_nhwc"] / us)] for name, us in totals.items()]
    whole = f"ResNet-50's fprop takes {time(s8)} µs in s8 and {time(f16)} µs in f16, a factor of {ratio(f16 / s8)}.\n\n"
    return whole + table(["without the stem", "µs", "of the s8 NHWC rate"], lines)


def depthwise(results: Results) -> str:
    titles = {"f16": "dwconv_large", "n1": "dwconv_large n=1", "small": "dwconv_small"}
    means = by_pass({f"`{title}`": results.convolution(f"depthwise_{name}") for name, title in titles.items()})
    each_row = (side_by_side(passes_of(results.convolution(f"depthwise_{name}"))) for name in DEPTHWISE)
    return "\n".join([means, *each_row])


def depthwise_variants(results: Results) -> str:
    lines = [
        [f"`{words}`", *(time(total_us(of_pass(results.rows(f"depthwise_{name}"), which))) for which in PASSES)]
        for name, words in DEPTHWISE_VARIANTS.items()
    ]
    return table(["`dwconv_large`", *(f"{which}, µs" for which in PASSES)], lines)


def depthwise_everyday(results: Results) -> str:
    return side_by_side(passes_of(results.convolution("depthwise_everyday")))


def random_shapes(results: Results) -> str:
    kinds = {"gemm": results.rows("random_gemm")}
    kinds |= {op: results.convolution(f"random_{op}") for op in ("conv", "dwconv")}
    lines = [
        [f"{len(compared(rows))} of {op}", *summary(rows), str(sum(row.ratio < CLIFF for row in rows))]
        for op, rows in kinds.items()
    ]
    return table(["problems", *MEANS, "worst row", f"rows under {CLIFF}"], lines)


def choice(results: Results) -> str:
    candidates = results.rows("random_candidates")
    lines = []
    for op in ("gemm", "conv"):
        losses = [
            row.us / min(other.us for other in candidates if other.problem == row.problem) - 1
            for row in candidates
            if row.fields["chosen"] and row.word("op") == op
        ]
        lines.append([f"{len(losses)} of {op}", f"{statistics.mean(losses):.1%}, at most {max(losses):.0%}"])
    return table(["problems", "the choice is slower than our best by"], lines)


def collectives(results: Results) -> str:
    def cells(row: Row) -> list[str]:
        share = row.fields["memory_gb_per_s"] / row.fields["copy_gb_per_s"]
        return [time(row.us), f"{share:.0%}", f"{row.fields['bus_gb_per_s']:.0f}"]

    lines = [
        [f"`{first.word('op')}`", first.word("ranks"), first.word("elements"), *cells(first), *cells(second)]
        for first, second in zip(
            results.rows("collectives_registered"), results.rows("collectives_staged"), strict=True
        )
    ]
    head = ["bf16", "ranks", "elements", "registered: µs", "share", "busbw GB/s", "staged: µs", "share", "busbw GB/s"]
    return table(head, lines)


def host(results: Results) -> str:
    keys = ("first_ms", "first_resident_mb", "run_us", "plan_us")
    lines = [
        [row.word("m"), f"`{row.fields['plugin']}`", *(time(row.fields[key]) for key in keys)]
        for row in results.rows("host")
    ]
    return table(["m", "plugin", "first product, ms", "memory added, MB", "a run, µs", "a new shape's plan, µs"], lines)


def cpu(results: Results, level: str) -> str:
    lines = []
    for name in CPU_WORKLOADS:
        for line in results.text(f"cpu_{level}_{name}").splitlines():
            if ": geometric mean " in line:
                title, _, figures = line.partition(": geometric mean ")
                lines.append([f"`{name}`, {title}", *figures.split(", worst ")])
    return table(["workload", "geometric mean", "worst row"], lines)


def verbatim(name: str) -> Callable[[Results], str]:
    return lambda results: f"```\n{results.text(name)}```\n"


TABLES: dict[str, Callable[[Results], str]] = {
    **{make.__name__: make for make in (large, decode, awkward, gemm_everyday, cubes, portable)},
    **{make.__name__: make for make in (convolution, epilogues, conv_everyday, quantised, random_shapes, choice)},
    **{make.__name__: make for make in (depthwise, depthwise_variants, depthwise_everyday, collectives, host)},
    **{f"cpu_{level}": partial(cpu, level=level) for level in CPU_LEVELS},
    **{name: partial(Results.text, name=name) for name in PRINTED_TABLES},
    **{name: verbatim(name) for name in ("python_replknet", "python_latency", "size")},
}
