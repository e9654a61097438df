"""Recognises an activation by its formula, so it does not matter how PyTorch or a model spells it out."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node

from kreg.torch._compiler.nodes import CAST, COPIES, aten, value

MOST_NODES = 16
_X = sympy.Symbol("x")
# Opaque, since SymPy's own are slow, and would simplify as if there were no NaNs.
_max, _min, _erf, _tanh, _exp, _positive, _where = map(
    sympy.Function, ["max", "min", "erf", "tanh", "exp", "positive", "where"]
)


class Activation(NamedTuple):
    name: str
    slope: float
    nodes: list[Node]  # the last is the result


def _number(number: float) -> Any:
    """To the digits of f32, in which models write their constants."""
    return sympy.Rational(f"{number:.7g}")


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + _exp(-x))


def _relu6(x: Any) -> Any:
    return _min(_max(x, 0), 6)


_OPERATIONS: dict[object, Callable[..., Any]] = {
    aten.add.Tensor: operator.add,
    aten.mul.Tensor: operator.mul,
    aten.div.Tensor: operator.truediv,
    aten.neg.default: operator.neg,
    aten.pow.Tensor_Scalar: lambda x, power: x**power if power in (2, 3) else sympy.nan,
    aten.erf.default: _erf,
    aten.tanh.default: _tanh,
    aten.exp.default: _exp,
    aten.sigmoid.default: _sigmoid,
    aten.relu.default: lambda x: _max(x, 0),
    aten.clamp_min.default: _max,
    aten.clamp_max.default: _min,
    aten.gt.Scalar: lambda x, bound: _positive(x - bound),
    aten.where.self: _where,
}

_NAMES = {
    sympy.expand(formula): name
    for name, formula in {
        "relu": _max(_X, 0),
        "relu6": _relu6(_X),
        "sigmoid": _sigmoid(_X),
        "silu": _X * _sigmoid(_X),
        "hardsigmoid": _relu6(_X + 3) / 6,
        "hswish": _X * _relu6(_X + 3) / 6,
        "gelu": _X / 2 * (1 + _erf(_X * _number(math.sqrt(0.5)))),
        "gelu_tanh": _X / 2 * (1 + _tanh(_number(math.sqrt(2 / math.pi)) * (_X + _number(0.044715) * _X**3))),
    }.items()
}


def keeps_values(node: Node, dtype: torch.dtype) -> bool:
    """Whether it copies, or casts to the product's type or to f32, in which the epilogue computes."""
    return node.target in COPIES or (node.target is CAST and value(node).dtype in (dtype, torch.float32))


def _formula(node: Node, formulas: dict[Node, Any], dtype: torch.dtype) -> Any:
    """None unless the node computes from those with formulas alone."""
    if keeps_values(node, dtype):
        return formulas.get(node.args[0])
    if node.target not in _OPERATIONS or node.kwargs:
        return None
    operands = [
        _number(operand) if type(operand) in (int, float) and math.isfinite(operand) else formulas.get(operand)
        for operand in node.args
    ]
    return None if any(operand is None for operand in operands) else _OPERATIONS[node.target](*operands)


def _identify(formula: Any) -> tuple[str, float] | None:
    if formula.func == _where and formula.args[:2] == (_positive(_X), _X):
        slope = formula.args[2] / _X
        return ("leaky_relu", float(slope)) if slope.is_Rational and slope != 0 else None
    name = _NAMES.get(sympy.expand(formula))
    return (name, 0.0) if name else None


def find_activation(source: Node, dtype: torch.dtype) -> Activation | None:
    """The longest activation of `source` that leaves nothing else needing `source` or a step on the way."""
    formulas = {source: _X}
    waiting = set(source.users)
    found = None
    while waiting and len(formulas) <= MOST_NODES:
        node = min(waiting)  # in the graph's order
        formula = _formula(node, formulas, dtype)
        if formula is None:
            break
        formulas[node] = formula
        waiting.remove(node)
        if not waiting and value(node).dtype == dtype and (identity := _identify(formula)):
            found = Activation(*identity, list(formulas)[1:])
        waiting.update(node.users)
    return found
