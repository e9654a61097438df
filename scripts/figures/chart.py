"""The chart of docs/performance.md: every row's ratio to its peer, on a logarithmic axis."""

import math

from scripts.figures.results import Results, Row, mean_ratio, of_pass
from scripts.figures.tables import PASSES, ratio

LEFT, RIGHT, TOP, LINE = 270, 760, 34, 22
TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100, 400)
AHEAD, BEHIND = "#1a7f37", "#cf222e"


def _series(results: Results) -> dict[str, list[Row]]:
    resnet, depthwise = results.rows("conv_nhwc"), results.depthwise("f16")
    return {
        **{f"large products, {name}": results.rows(f"large_{name}") for name in ("bf16", "e4m3", "tf32", "s8")},
        "decode": results.rows("decode"),
        "awkward products": results.rows("awkward"),
        "f32 products": results.rows("simt_f32"),
        "random products": results.rows("random_gemm"),
        **{f"ResNet-50 {which}": of_pass(resnet, which) for which in PASSES},
        "other convolutions": results.rows("conv_other"),
        "random convolutions": results.rows("random_conv"),
        "small depthwise filters": results.depthwise("small"),
        **{f"large depthwise filters, {which}": of_pass(depthwise, which) for which in PASSES},
    }


def _place(value: float) -> str:
    return f"{LEFT + (RIGHT - LEFT) * math.log(value / TICKS[0]) / math.log(TICKS[-1] / TICKS[0]):.1f}"


def chart(results: Results) -> str:
    series = _series(results)
    bottom = TOP + LINE * len(series)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{RIGHT + 20}" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20">The peer\'s time over ours: a dot for each row, and the geometric mean</text>',
    ]
    for tick in TICKS:
        colour = "black" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{_place(tick)} {TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{_place(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}</text>')
    for index, (title, rows) in enumerate(series.items()):
        y = TOP + LINE * index + LINE // 2
        parts.append(f'<text x="10" y="{y + 4}">{title}</text>')
        parts.append(f'<text x="{LEFT - 16}" y="{y + 4}" text-anchor="end">{ratio(mean_ratio(rows))}</text>')
        dots = (
            f'<circle cx="{_place(row.ratio)}" cy="{y}" r="3" fill="{AHEAD if row.ratio >= 1 else BEHIND}"/>'
            for row in rows
        )
        parts.append(f'<g fill-opacity="0.45">{"".join(dots)}</g>')
        parts.append(f'<path d="M{_place(mean_ratio(rows))} {y - 8}v16" stroke="black" stroke-width="2"/>')
    return "\n".join([*parts, "</svg>\n"])
