"""Turns configs/costs into C++: python3 -m gen.costs HEADER SOURCE MODEL.toml...

The header holds only the names, so that new values compile one small file.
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

// Each plugin has its own. They may change only while no thread plans.
[[gnu::visibility("hidden")]] extern Costs costs;

struct NamedCost {{
  const char* name;  // such as "wgmma.start"
  double* value;
}};

// Ends with a null name.
extern "C" const NamedCost* kreg_named_costs();

}}  // namespace kreg
"""

SOURCE = """\
// Generated from configs/costs.
#include "costs.hpp"

namespace kreg {{

constinit Costs costs{{
{values}}};

[[gnu::visibility("default")]] const NamedCost* kreg_named_costs() {{
  static constexpr NamedCost all[]{{
{names}      {{}}}};
  return all;
}}

}}  // namespace kreg
"""


@dataclass(frozen=True)
class Cost:
    model: str
    name: str
    value: float
    fixed: bool

    @property
    def key(self) -> str:
        return f"{self.model}.{self.name}"


def _cost(model: Table, name: str) -> Cost:
    entry = model.table(name)
    entry.allow_only({"value", "unit", "meaning", "fixed"})
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise entry.error("a name has only lower-case letters, digits and underscores")
    for text in ("unit", "meaning"):
        entry.get(text, str)
    value = entry.items.get("value")
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise entry.error("must be a positive number", "value")
    return Cost(model.path.stem, name, float(value), entry.get("fixed", bool, False))


def read_costs(paths: Iterable[Path]) -> list[Cost]:
    return [_cost(model, name) for model in map(read_toml, paths) for name in model.items if name != "version"]


def write_code(costs: list[Cost], header: Path, source: Path) -> None:
    models = values = ""
    for model, group in itertools.groupby(costs, lambda cost: cost.model):
        own = list(group)
        models += "  struct {\n" + "".join(f"    double {cost.name};\n" for cost in own) + f"  }} {model};\n"
        values += "    {" + ", ".join(repr(cost.value) for cost in own) + "},\n"
    names = "".join(f'      {{"{cost.key}", &costs.{cost.key}}},\n' for cost in costs)
    write_if_changed(header, HEADER.format(models=models))
    write_if_changed(source, SOURCE.format(values=values, names=names))


if __name__ == "__main__":
    header_path, source_path, *model_paths = map(Path, sys.argv[1:])
    try:
        write_code(read_costs(model_paths), header_path, source_path)
    except GenError as error:
        sys.exit(str(error))
