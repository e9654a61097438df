"""The way of a call: export the arrays, find the plan for their layouts, allocate and run.

All reasoning about shapes happens once, when a plan is made.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from kreg import _native
from kreg._frameworks import FRAMEWORKS, Array, Framework
from kreg._operands import OPERANDS, Holds, Operands
from kreg._view import TYPE_NUMBERS, TYPES, LayoutError, Shape, View

if TYPE_CHECKING:
    from kreg._native import Export

Value = bool | int | float | str | Sequence[int]
Keys = dict[str, Value]

Settings = tuple[tuple[str, Value], ...]
_Layouts = tuple[bytes | None, ...]

CACHED_PLANS = 1024
PLAN_CACHES: list[dict[Any, Any]] = []  # those that other modules keep in front of this one's
_PLAIN_TYPES = frozenset((bool, int, float, str, tuple))
_LAYOUT_SYNONYMS = {"ncw": "nchw", "ncdhw": "nchw", "nwc": "nhwc", "ndhwc": "nhwc"}
_OUT = OPERANDS["out"].position
_INDICES = ("ends", "row_index")  # `align` does not apply to these


class Description(NamedTuple):
    keys: Keys  # what the arrays settle
    out_shape: Shape
    out_strides: Shape  # of an output that the caller did not bring
    products: int


@dataclass(frozen=True, eq=False)
class Operation:
    input_names: tuple[str, str]
    # Removes from the caller's keys those that it interprets itself.
    describe: Callable[[Operands, Keys], Description]
    # Gives raw bytes the types and shapes that they stand for.
    reinterpret: Callable[[Operands, Keys], Operands] = lambda operands, _: operands


@dataclass(frozen=True)
class Problem:
    """A problem in the words of the command line, and the device that it is for."""

    words: str
    device: str = "cuda"


class Work(NamedTuple):
    problem: Problem
    plugin: str
    kernel: str
    flops: int  # two for each product


# The plan, its GPU, its workspace's bytes, the output's shape, strides and dtype, and what a run computes. A plain
# tuple unpacks fastest.
Prepared = tuple["_native.Plan", int | None, int, Shape, Shape, Any, Work]


def call(operation: Operation, arrays: Sequence[Array | None], keys: dict[str, Any]) -> Array:
    """`arrays` follow `OPERANDS`. Operands past their end may be among the keys."""
    written: Sequence[Array] = ()
    if keys and not _PLAIN_TYPES.issuperset(map(type, keys.values())):
        later = {name: keys.pop(name, None) for name in list(OPERANDS)[len(arrays) :]} if OPERANDS.keys() & keys else {}
        arrays = (*arrays, *later.values())
        written = [array for name, array in later.items() if array is not None and OPERANDS[name].written]
        keys = {name: _plain(name, value) for name, value in keys.items()}
    first, out = arrays[0], arrays[_OUT]
    framework = FRAMEWORKS[type(first)]
    prepared, exports = prepare(operation, framework, arrays, tuple(keys.items()) if keys else ())
    plan, gpu, workspace_bytes, shape, strides, dtype, _ = prepared

    if out is None:
        out = framework.empty(first, shape, strides, dtype)
        exports[_OUT] = framework.lend_own(out)
    else:
        framework.mark_written(out)
    for array in written:
        framework.mark_written(array)
    workspace = None
    if workspace_bytes:
        # Freed on return, which is safe: the frameworks reuse memory only on the stream that it was taken for.
        workspace = framework.lend_own(framework.empty(first, (workspace_bytes,), (1,), framework.module.uint8))
    _native.run(plan, 0 if gpu is None else framework.stream(gpu), workspace, *exports)
    return out


def _plain(name: str, value: Any) -> Value:
    if name in OPERANDS:
        raise TypeError(f"{name}: is not an argument of this function")
    # A NumPy scalar prints the shortest digits for its own width, which are another number as a double.
    exact = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    if isinstance(exact, (list, tuple)):
        if any(isinstance(item, (list, tuple)) for item in exact):
            raise TypeError(f"{name}: expected a number or a flat sequence of them, not a nested one")
        return tuple(exact)
    if isinstance(exact, complex):
        hint = f": pass the imaginary part as {name}_imag" if name in ("alpha", "beta") else ""
        raise TypeError(f"{name}: must be real, not {value!r}{hint}")
    if not isinstance(exact, (int, float, str)):
        raise TypeError(f"{name}: expected a number, a sequence of them or a word such as 'f16', not {value!r}")
    return exact


def prepare(
    operation: Operation, framework: Framework, arrays: Sequence[Array | None], settings: Settings
) -> "tuple[Prepared, list[Export | None]]":
    """The plan, and the arrays' exports. `settings` are the keys as pairs, with plain values."""
    try:
        exports = framework.lend(arrays)
        layouts = _native.layouts(*exports)
    except (BufferError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise TypeError(f"an array is not dense memory that DLPack can describe: {cause}") from None
    prepared = _plan_once(operation, framework, layouts, settings)
    if isinstance(prepared, str):
        raise LayoutError(prepared)
    return prepared, exports


def forget_plans() -> None:
    _plan_once.cache_clear()
    for cache in PLAN_CACHES:
        cache.clear()


@functools.lru_cache(CACHED_PLANS)
def _plan_once(operation: Operation, framework: Framework, layouts: _Layouts, settings: Settings) -> Prepared | str:
    """The message of a LayoutError is kept too, since kreg.torch meets it on every call that has to copy."""
    try:
        return _plan(operation, framework, layouts, settings)
    except LayoutError as error:
        return str(error)


def _plan(operation: Operation, framework: Framework, layouts: _Layouts, settings: Settings) -> Prepared:
    given = {name.lower(): _canonical(name.lower(), value) for name, value in settings}
    for name in given.keys() & OPERANDS.keys():
        if OPERANDS[name].holds == Holds.SCALAR:
            raise TypeError(f"{name}: must be an array that holds one number, on the operands' device")
    operands = operation.reinterpret(_decode(operation, framework, layouts), given)
    description = operation.describe(operands, given)
    settled = description.keys | _numeric_keys(operands, given, description.keys["op"])
    for name in given.keys() & settled.keys():
        if given[name] != settled[name]:
            raise ValueError(f"{name}: follows from the arrays, which make it {settled[name]}")

    for name in given.keys() - settled.keys():
        if isinstance(given[name], tuple):
            raise ValueError(f"{name}: takes one value, not {given[name]}")

    words = " ".join(_word(name, value) for name, value in (given | settled).items())
    plan, workspace_bytes, types = _native.plan(words, operands.a.device)
    out_type = types[_OUT]
    dtype = TYPES[out_type].dtype
    if dtype is None:
        raise TypeError(f"out_type: no array holds {TYPES[out_type].name}")
    for name, view in operands.extras.items():
        wanted = TYPES[types[OPERANDS[name].position]]
        view.require_type("f32" if wanted.dtype == "float32" else wanted.name)
    return (
        plan,
        operands.a.gpu,
        workspace_bytes,
        description.out_shape,
        description.out_strides,
        framework.dtype(dtype),
        Work(Problem(words, operands.a.device), *_native.choice(plan), 2 * description.products),
    )


def _canonical(name: str, value: Value) -> Value:
    if isinstance(value, str) and (name.endswith(("type", "layout")) or name in ("op", "pass")):
        return _LAYOUT_SYNONYMS.get(value.lower(), value.lower())
    return tuple(map(_as_whole, value)) if isinstance(value, tuple) else _as_whole(value)


def _as_whole(value: Any) -> Any:
    """The cache cannot tell 1 from 1.0 or True, so they must mean the same to the call that makes the plan."""
    value = value.item() if hasattr(value, "item") else value  # a NumPy scalar inside a tuple
    is_whole = isinstance(value, (int, float)) and abs(value) < 2**63 and value % 1 == 0
    return int(value) if is_whole else value


def _decode(operation: Operation, framework: Framework, layouts: _Layouts) -> Operands:
    names = dict(zip("ab", operation.input_names, strict=True))
    views = {
        name: View.decode(names.get(name, name), data) for name, data in zip(OPERANDS, layouts, strict=False) if data
    }
    if "a" not in views or "b" not in views:
        raise framework.stranger(None)
    a = views["a"]
    for name, view in views.items():
        if view.type not in TYPE_NUMBERS:
            raise TypeError(f"{view.name}: kreg does not compute with {view.type}")
        if view.device != a.device:
            raise ValueError(f"{view.name}: is on {view.device}, but {a.name} is on {a.device}")
        view.require_aligned()
        if OPERANDS[name].written:
            view.require_writable()
    return Operands(views.pop("a"), views.pop("b"), views.pop("residual", None), views.pop("out", None), views)


def _extra_keys(operands: Operands, given: Keys, op: Value) -> Keys:
    """The key that calls for an operand has its name, and one key calls for all the scalars."""
    keys: Keys = {
        name: name in operands.extras
        for name, row in OPERANDS.items()
        if row.position > _OUT and row.holds not in (Holds.SCALAR, Holds.OWN)
    }
    if op != "gemm" and (stray := operands.holding(Holds.OWN)):
        raise TypeError(f"{stray[0].name}: is not an argument of this function")
    keys["device_scalars"] = bool(operands.holding(Holds.SCALAR))
    keys["bias"] = operands.extras["bias"].type if keys["bias"] else "none"
    if keys["mask"] and op != "gemm":
        given.setdefault("derivative", "relu")
    if given.get("derivative", "none") != "none":
        if not keys["mask"]:
            raise ValueError("derivative: is taken at a mask, but none was given")
        keys["mask"] = False
    return keys


def _numeric_keys(operands: Operands, given: Keys, op: Value) -> Keys:
    """The types, the parts of the epilogue and the alignment."""
    extras = [
        view for name, view in operands.extras.items() if OPERANDS[name].holds != Holds.SCALAR and name not in _INDICES
    ]
    keys: Keys = {
        "type": operands.a.type,
        "b_type": operands.b.type,
        "planar": False,
        "align": min(view.align for view in (operands.a, operands.b, operands.residual, operands.out, *extras) if view),
        **_extra_keys(operands, given, op),
    }
    if given.get("type") == "tf32" and operands.a.type == operands.b.type == "f32":
        keys["type"] = keys["b_type"] = "tf32"
    if "w_type" in given:
        given["b_type"] = given.pop("w_type")
    if operands.out:
        keys["out_type"] = operands.out.type
    if operands.residual:
        keys["c_type"] = operands.residual.type
        given.setdefault("beta", 1)
    elif "device_beta" in operands.extras:
        raise ValueError("device_beta: scales a residual, but none was given")
    elif given.get("beta") or given.get("beta_imag"):
        raise ValueError("beta: scales a residual, but none was given")
    return keys


def _word(name: str, value: Value) -> str:
    word = f"{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
    if word.split() != [word]:
        raise ValueError(f"{name}: expected one value without blanks, not {value!r}")
    return word
