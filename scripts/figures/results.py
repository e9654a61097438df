"""Reads what the measurements left."""

import json
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

CAP = 2  # of a ratio in a capped mean, so that a peer's own cliff cannot hide our losses


@dataclass(frozen=True)
class Row:
    name: str
    problem: str
    us: float
    peer_us: float
    count: int
    fields: dict[str, Any]

    @property
    def ratio(self) -> float:
        return self.peer_us / self.us

    def word(self, key: str, default: str = "") -> str:
        return dict(word.split("=", 1) for word in self.problem.split()).get(key, default)

    @property
    def which_pass(self) -> str:
        return self.word("pass", "fprop")


class Results:
    """Raises FileNotFoundError for a measurement that is not there, and remembers the others that were asked for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.used: list[str] = []

    def text(self, name: str) -> str:
        text = (self._folder / name).read_text(encoding="utf-8")
        if name not in self.used:
            self.used.append(name)
        return text

    def rows(self, name: str) -> list[Row]:
        def number(fields: dict[str, Any], key: str) -> float:
            return float(fields.get(key) or "nan")

        return [
            Row(row["name"], row["problem"], number(row, "us"), number(row, "peer_us"), row.get("count", 1), row)
            for row in map(json.loads, self.text(name).splitlines())
        ]

    def convolution(self, name: str) -> list[Row]:
        """Each row with the faster of its two peers, or with the one that serves it."""

        def faster(*times: float) -> float:
            return min((us for us in times if not math.isnan(us)), default=math.nan)

        rows = self.rows(name)
        pytorch = {row.problem: row.us for row in self.rows(f"pytorch_{name}")}
        return [replace(row, peer_us=faster(pytorch[row.problem], row.peer_us)) for row in rows]

    def resnet(self, name: str) -> list[Row]:
        """Without the gradient of the images, which no training run computes."""
        return [row for row in self.convolution(name) if (row.name, row.which_pass) != ("stem", "dgrad")]


def compared(rows: Iterable[Row]) -> list[Row]:
    """Those that both sides serve."""
    return [row for row in rows if not math.isnan(row.ratio)]


def mean_ratio(rows: Iterable[Row], cap: float = math.inf) -> float:
    return statistics.geometric_mean(min(row.ratio, cap) for row in compared(rows))


def capped_mean(rows: Iterable[Row]) -> float:
    return mean_ratio(rows, CAP)


def total_us(rows: Iterable[Row]) -> float:
    return sum(row.us * row.count for row in rows)


def total_ratio(rows: list[Row]) -> float:
    return sum(row.peer_us * row.count for row in compared(rows)) / total_us(compared(rows))


def of_pass(rows: Iterable[Row], which: str) -> list[Row]:
    return [row for row in rows if row.which_pass == which]
