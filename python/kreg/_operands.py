"""The library's table of operands, and the arrays of one call under those names."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from kreg import _native
from kreg._view import Shape, View


class Holds(IntEnum):
    """kreg_shape."""

    OWN = 0
    OUTPUT = 1
    ROWS = 2
    COLUMNS = 3
    BATCH_COLUMNS = 4
    SCALAR = 5


class Operand(NamedTuple):
    position: int
    holds: Holds
    written: bool


OPERANDS = {
    "residual" if name == "c" else name: Operand(position, Holds(shape), bool(written))
    for position, (name, shape, written) in enumerate(_native.operands())
}


@dataclass(frozen=True)
class Operands:
    a: View
    b: View
    residual: View | None
    out: View | None
    extras: dict[str, View]  # the other operands, if they were given

    def holding(self, holds: Holds) -> list[View]:
        return [view for name, view in self.extras.items() if OPERANDS[name].holds == holds]

    def require_extras(self, out: View, rows: int, columns: int, batch: Shape = (), experts: Shape = ()) -> None:
        """Checks their shapes and strides, but not of those that have a shape of their own."""
        for view in self.holding(Holds.OUTPUT):
            view.require_shape(out.shape)
            if not view.has_strides(out.strides):
                raise view.misfit(f"must have the output's strides, {out.strides}")
        for holds, shape in {
            Holds.ROWS: (rows,),
            Holds.COLUMNS: (*experts, columns),
            Holds.BATCH_COLUMNS: (*batch, columns),
        }.items():
            for view in self.holding(holds):
                view.require_shape(shape)
                view.require_packed()
        for view in self.holding(Holds.SCALAR):
            view.require_shape((1,) * len(view.shape))
