"""Turns configs/costs into C++: python3 -m gen.costs HEADER SOURCE MODEL.toml...

The header holds no value that is fitted, so that a fit compiles one small file.
"""

import itertools
import math
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gen.files import GenError, Table, read_toml, write_if_changed

HEADER = """\
// Generated from configs/costs.
#pragma once

namespace kreg {{

struct Costs {{
{models}}};

// Each thread has its own, so that registries with different costs can plan at once.
[[gnu::visibility("hidden")]] extern constinit thread_local Costs costs;

}}  // namespace kreg
"""

SOURCE = """\
// Generated from configs/costs.
#include "costs.hpp"

#include <cstring>

#include "common/sdk/cost_table.hpp"

namespace kreg {{

const char cost_names[] = "{names}";
const double built_in_costs[]{{{values}}};
constinit thread_local Costs costs{{{models}}};

static_assert(sizeof costs == sizeof built_in_costs);
void use_costs(const double* values) {{ std::memcpy(&costs, values, sizeof costs); }}

}}  // namespace kreg
"""


@dataclass(frozen=True)
class Cost:
    model: str
    name: str
    value: float
    guess: float  # where the fit of the built-in values starts
    fixed: bool  # a constant of the code, which nothing fits
    held: bool  # only `kreg calibrate` fits it

    @property
    def key(self) -> str:
        return f"{self.model}.{self.name}"


def _positive(entry: Table, key: str) -> float:
    value = entry.items.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise entry.error("must be a positive number", key)
    return float(value)


def _cost(model: Table, name: str) -> Cost:
    entry = model.table(name)
    entry.allow_only({"value", "guess", "unit", "meaning", "fixed", "held"})
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise entry.error("a name has only lower-case letters, digits and underscores")
    for text in ("unit", "meaning"):
        entry.get(text, str)
    value = _positive(entry, "value")
    guess = _positive(entry, "guess") if "guess" in entry.items else value
    return Cost(model.path.stem, name, value, guess, entry.get("fixed", bool, False), entry.get("held", bool, False))


def read_costs(paths: Iterable[Path]) -> list[Cost]:
    return [_cost(model, name) for model in map(read_toml, paths) for name in model.items if name != "version"]


def _member(cost: Cost) -> str:
    return f"static constexpr double {cost.name} = {cost.value!r}" if cost.fixed else f"double {cost.name}"


def _values(costs: Iterable[Cost]) -> str:
    return ", ".join(repr(cost.value) for cost in costs if not cost.fixed)


def write_code(costs: list[Cost], header: Path, source: Path) -> None:
    structs = models = ""
    for model, group in itertools.groupby(costs, lambda cost: cost.model):
        own = list(group)
        members = "".join(f"    {_member(cost)};\n" for cost in own)
        structs += f"  [[no_unique_address]] struct {model.title()} {{\n{members}  }} {model};\n"
        models += f"{{{_values(own)}}}, "
    names = " ".join(cost.key for cost in costs if not cost.fixed)
    write_if_changed(header, HEADER.format(models=structs))
    write_if_changed(source, SOURCE.format(names=names, values=_values(costs), models=models))


if __name__ == "__main__":
    header_path, source_path, *model_paths = map(Path, sys.argv[1:])
    try:
        write_code(read_costs(model_paths), header_path, source_path)
    except GenError as error:
        sys.exit(str(error))
