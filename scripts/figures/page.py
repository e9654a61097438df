"""Puts the figures between the markers of a page, each with the commands that measured it."""

import re
from pathlib import Path

from scripts.figures.chart import draw_chart
from scripts.figures.measurements import MEASUREMENTS
from scripts.figures.results import Results
from scripts.figures.tables import TABLES

BLOCK = re.compile(r"<!-- figures: (\w+) -->\n.*?<!-- end -->\n", re.DOTALL)


def write(folder: Path, page: Path) -> list[str]:
    """The chart goes beside the page. Returns what was left as it stood, and for want of which measurement."""
    left = []

    def remade(block: re.Match[str]) -> str:
        results = Results(folder)
        try:
            figures = TABLES[block[1]](results)
        except FileNotFoundError as error:
            left.append(f"{block[1]}: {error.filename} is missing")
            return block[0]
        commands = "".join(f"{MEASUREMENTS[name].command}\n" for name in results.used)
        method = f"<details><summary>Commands</summary>\n\n```sh\n{commands}```\n\n</details>\n"
        return f"<!-- figures: {block[1]} -->\n\n{figures}\n{method}\n<!-- end -->\n"

    page.write_text(BLOCK.sub(remade, page.read_text(encoding="utf-8")), encoding="utf-8")
    try:
        draw_chart(Results(folder), page.with_suffix(".svg"))
    except FileNotFoundError as error:
        left.append(f"the chart: {error.filename} is missing")
    except ImportError as error:
        left.append(f"the chart: {error}")
    return left
