"""The chart of docs/performance.md: every row's ratio to its peer, on a logarithmic axis."""

import importlib
from pathlib import Path

from scripts.figures.results import Results, Row, capped_mean, compared, mean_ratio
from scripts.figures.tables import passes_of, ratio

TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)
AHEAD, BEHIND = "#1a7f37", "#cf222e"
# Text stays text, and the same results give the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "kreg", "font.size": 9}


def _series(results: Results) -> dict[str, list[Row]]:
    resnet, depthwise = results.resnet("conv_nhwc"), results.convolution("depthwise_f16")
    return {
        **{f"large products, {name}": results.rows(f"large_{name}") for name in ("bf16", "e4m3", "tf32", "s8")},
        "decode": results.rows("decode"),
        "awkward products": results.rows("awkward"),
        "everyday products": results.rows("gemm_everyday"),
        "f32 products": results.rows("simt_f32"),
        "random products": results.rows("random_gemm"),
        **{f"ResNet-50 {which}": rows for which, rows in passes_of(resnet).items()},
        "other convolutions": results.convolution("conv_other"),
        "everyday convolutions": results.convolution("conv_everyday"),
        "random convolutions": results.convolution("random_conv"),
        "small depthwise filters": results.convolution("depthwise_small"),
        "everyday depthwise filters": results.convolution("depthwise_everyday"),
        **{f"large depthwise filters, {which}": rows for which, rows in passes_of(depthwise).items()},
    }


def draw_chart(results: Results, path: Path) -> None:
    series = _series(results)
    matplotlib = importlib.import_module("matplotlib")  # nothing else here needs it
    with matplotlib.rc_context(STYLE):
        figure = importlib.import_module("matplotlib.figure").Figure((9, 0.26 * len(series) + 1), layout="constrained")
        axes = figure.subplots()
        for line, rows in enumerate(series.values()):
            ratios = [row.ratio for row in compared(rows)]
            colours = [AHEAD if value >= 1 else BEHIND for value in ratios]
            axes.scatter(ratios, [line] * len(ratios), s=22, c=colours, alpha=0.45, linewidths=0)
            axes.vlines(mean_ratio(rows), line - 0.35, line + 0.35, color="black")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        ticks = [tick for tick in TICKS if low <= tick <= high]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.grid(axis="x", color="#ddd")
        axes.set_axisbelow(True)
        axes.set_yticks(range(len(series)), list(series))
        axes.set_ylim(len(series) - 0.5, -0.5)
        means = axes.secondary_yaxis("right")
        means.set_yticks(
            range(len(series)), [f"{ratio(mean_ratio(r))} ({ratio(capped_mean(r))})" for r in series.values()]
        )
        means.set_ylabel("geometric mean (capped mean)")
        axes.set_title("The peer's time over ours: a dot for each row, and a bar at the geometric mean")
        figure.savefig(path, metadata={"Date": None, "Creator": None})
