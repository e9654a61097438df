"""The tables of docs/performance.md, by the name in each one's marker."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from scripts.figures.measurements import CUBES, DEPTHWISE, GEMM_TYPES, QUANTISED, SIMT_TYPES
from scripts.figures.results import Results, Row, mean_ratio, of_pass, total_ratio, total_us

PASSES = ("fprop", "dgrad", "wgrad")


def table(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cells) + " |\n"

    return line(head) + "|---" * len(head) + "|\n" + "".join(map(line, lines))


def time(us: float) -> str:
    return f"{us:.1f}" if us < 100 else f"{us:.0f}"


def ratio(value: float) -> str:
    return f"{value:.2f}" if value < 4 else f"{value:.1f}" if value < 20 else f"{value:.0f}"


def cell(row: Row) -> str:
    return f"{time(row.us)} ({ratio(row.ratio)})"


def worst(rows: Iterable[Row]) -> str:
    row = min(rows, key=lambda row: row.ratio)
    return f"{ratio(row.ratio)}, `{row.name}`" + ("" if row.word("op") == "gemm" else f" {row.which_pass}")


def side_by_side(columns: dict[str, list[Row]]) -> str:
    lines = [[f"`{rows[0].name}`", *map(cell, rows)] for rows in zip(*columns.values(), strict=True)]
    return table(["row", *columns], [*lines, ["geometric mean", *(ratio(mean_ratio(c)) for c in columns.values())]])


def large(results: Results) -> str:
    return side_by_side({name: results.rows(f"large_{name}") for name in GEMM_TYPES})


def decode(results: Results) -> str:
    rows = results.rows("decode")
    heights = dict.fromkeys(row.word("m") for row in rows)
    layers = dict.fromkeys(row.name.rpartition("_")[0] for row in rows)
    lines = [[f"`{layer}`", *(cell(row) for row in rows if row.name.rpartition("_")[0] == layer)] for layer in layers]
    return table(["layer", *(f"m = {m}" for m in heights)], lines) + f"\nGeometric mean: {ratio(mean_ratio(rows))}.\n"


def awkward(results: Results) -> str:
    rows = results.rows("awkward")
    aligned = mean_ratio(row for row in rows if int(row.word("n")) % 8 == 0)
    lines = [[f"`{row.name}`", cell(row)] for row in rows]
    return table(["row", "bf16"], [*lines, ["geometric mean of the aligned rows", ratio(aligned)]])


def cubes(results: Results) -> str:
    lines = [
        [f"`{words.partition(' --')[0]}`", time(results.rows(f"cube_{name}")[0].us)] for name, words in CUBES.items()
    ]
    return table(["m = n = k = 4096", "µs"], lines)


def portable(results: Results) -> str:
    simt = side_by_side({type: results.rows(f"simt_{type}") for type in SIMT_TYPES})
    return simt + "\n" + side_by_side({"bf16 on `mma.sync`": results.rows("mma")})


def by_pass(title: str, rows: list[Row], summary: Callable[[list[Row]], float]) -> list[str]:
    ratios = [ratio(summary(part)) if (part := of_pass(rows, which)) else "" for which in PASSES]
    return [title, *ratios, worst(rows)]


def convolution(results: Results) -> str:
    resnet, other = results.rows("conv_nhwc"), results.rows("conv_other")
    parts = {
        "`conv_resnet50`": resnet,
        "the same without the stem": [row for row in resnet if row.name != "stem"],
        "`layout=nchw`": results.rows("conv_nchw"),
        "`n=1`": results.rows("conv_n1"),
        "`type=f32`": results.rows("conv_f32"),
        f"`conv_other`, {ratio(total_ratio(other))} in all": other,
    }
    return table(["workload", *PASSES, "worst row"], (by_pass(*part, total_ratio) for part in parts.items()))


def quantised(results: Results) -> str:
    f16, s8 = total_us(of_pass(results.rows("conv_nhwc"), "fprop")), total_us(results.rows("conv_s8"))
    totals = {name: total_us(results.rows(f"quantised_{name}")) for name in QUANTISED}
    lines = [[name.replace("_", " "), time(us), ratio(totals["s8_nhwc"] / us)] for name, us in totals.items()]
    whole = f"ResNet-50's fprop takes {time(s8)} µs in s8 and {time(f16)} µs in f16, a factor of {ratio(f16 / s8)}.\n\n"
    return whole + table(["without the stem", "µs", "of the s8 NHWC rate"], lines)


def depthwise(results: Results) -> str:
    parts = {name: results.depthwise(name) for name in DEPTHWISE}
    titles = {name: "`" + words.rpartition("/")[2].replace(".toml", "") + "`" for name, words in DEPTHWISE.items()}
    means = table(
        ["workload", *PASSES, "worst row"], (by_pass(titles[name], parts[name], mean_ratio) for name in parts)
    )
    each_row = (side_by_side({which: of_pass(parts[name], which) for which in PASSES}) for name in ("f16", "small"))
    return "\n".join([means, *each_row])


def random_shapes(results: Results) -> str:
    candidates = results.rows("random_candidates")
    lines = []
    for op in ("gemm", "conv"):
        rows = results.rows(f"random_{op}")
        losses = [
            row.us / min(other.us for other in candidates if other.problem == row.problem) - 1
            for row in candidates
            if row.fields["chosen"] and row.word("op") == op
        ]
        choice = f"{statistics.mean(losses):.1%}, at most {max(losses):.0%}"
        lines.append([f"{len(rows)} of {op}", ratio(mean_ratio(rows)), worst(rows), choice])
    return table(["problems", "geometric mean", "worst row", "the choice is slower than our best by"], lines)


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
    for name in ("gemm", "conv_resnet50", "dwconv_small", "dwconv_large"):
        for line in results.cpu(name, level).splitlines():
            if ": geometric mean " in line:
                title, _, figures = line.partition(": geometric mean ")
                lines.append([f"`{name}`, {title}", *figures.split(", worst ")])
    return table(["workload", "geometric mean", "worst row"], lines)


def verbatim(name: str) -> Callable[[Results], str]:
    return lambda results: f"```\n{results.text(name)}```\n"


TABLES: dict[str, Callable[[Results], str]] = {
    **{
        make.__name__: make
        for make in (large, decode, awkward, cubes, portable, convolution, quantised, depthwise, random_shapes)
    },
    **{make.__name__: make for make in (collectives, host)},
    **{f"cpu_{level}": partial(cpu, level=level) for level in ("x86v3", "x86v4")},
    **{name: verbatim(name) for name in ("python_replknet", "python_latency", "size")},
}
