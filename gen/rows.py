"""Reads a plugin's config and multiplies out its rows. docs/kernel-rows.md defines the format."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gen.archs import ArchRange
from gen.files import FORMAT_VERSION, GenError, Table, read_toml

MAX_KERNELS = 10_000
DEVICES = ("cpu", "cuda")
SHARED_KEYS = ("version", "include", "forms", "lookups")
PLUGIN_KEYS = (*SHARED_KEYS, "name", "operations", "devices", "on_request", "last_resort", "trim", "any_shape")
TEMPLATE_KEYS = ("name", "shard", "arch", "config", "serves", "fallback", "needless_on")
FORM_KEYS = (
    *TEMPLATE_KEYS,
    *("device_header", "kernel", "host_header", "config_type", "on_host", "helper", "allow_spills", "defaults", "rows"),
)
TILE_KEYS = ("tile_m", "tile_n", "tile_k")

IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
PLACEHOLDER = re.compile(r"\$\{([^}]*)\}")
OPTIONAL_PART = re.compile(r"\[([^\]]*)\]")

Values = dict[str, str]
Lookups = dict[str, dict[str, Values]]  # key, then its value, then the keys that this adds


@dataclass(frozen=True)
class Form:
    name: str
    device_header: str
    kernel: str
    host_header: str
    config_type: str
    helper: bool
    allow_spills: bool
    on_host: bool


@dataclass(frozen=True)
class Kernel:
    form: Form
    name: str
    shard: str
    archs: ArchRange
    config: str  # a C++ expression of the form's config_type
    serves: str | None
    tile: tuple[int, ...]
    fallback: str = ""  # a glob over the kernels that serve its problems in the least workspace
    needless_on: int | None = None  # an architecture on which it never wins


@dataclass(frozen=True)
class Plugin:
    name: str
    operations: list[str]
    devices: list[str]
    on_request: list[str]
    last_resort: bool
    trim: bool
    any_shape: frozenset[str]
    forms: list[Form]
    kernels: list[Kernel]
    inputs: list[Path]


def read_plugin(path: Path) -> Plugin:
    top = read_toml(path)
    top.allow_only(PLUGIN_KEYS)
    if top.get("name", str) != path.stem:
        raise top.error(f'must be "{path.stem}", as the file is named', "name")
    files = {path.resolve(): top}
    _read_includes(top, files)
    lookups = _merge_lookups(list(files.values()))

    forms: dict[str, Form] = {}
    kernels: dict[str, Kernel] = {}
    for file in files.values():
        for name, table in file.table("forms").subtables().items():
            if name in forms:
                raise table.error("another file defines this form too")
            forms[name] = _read_form(name, table)
            for row, kernel in _expand_form(forms[name], table, lookups):
                if kernels.setdefault(kernel.name, kernel) is not kernel:
                    raise row.error(f"a second kernel is named {kernel.name}; a name must hold every parameter")

    return Plugin(
        name=path.stem,
        operations=top.strings("operations"),
        devices=_devices(top, "devices", ["cuda"]),
        on_request=_devices(top, "on_request", []),
        last_resort=top.get("last_resort", bool, False),
        trim=top.get("trim", bool, True),
        any_shape=frozenset(top.strings("any_shape", [])),
        forms=list(forms.values()),
        kernels=list(kernels.values()),
        inputs=list(files),
    )


def _devices(table: Table, key: str, default: list[str]) -> list[str]:
    devices = table.strings(key, default)
    if not set(devices) <= set(DEVICES):
        raise table.error(f"the devices are {' and '.join(DEVICES)}", key)
    return devices


def _read_includes(file: Table, files: dict[Path, Table]) -> None:
    for name in file.strings("include", []):
        path = (file.path.parent / name).resolve()
        if path not in files:
            files[path] = read_toml(path, default_version=FORMAT_VERSION)
            files[path].allow_only(SHARED_KEYS)
            _read_includes(files[path], files)


def _text(table: Table, key: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | str):
        return str(value)
    raise table.error("must be a string, an integer, true or false", key)


def _values(table: Table) -> Values:
    return {key: _text(table, key, value) for key, value in table.items.items()}


def _merge_lookups(files: list[Table]) -> Lookups:
    lookups: Lookups = {}
    for file in files:
        for key, lookup in file.table("lookups").subtables().items():
            for value, entry in lookup.subtables().items():
                merged = lookups.setdefault(key, {}).setdefault(value, {})
                for name, text in _values(entry).items():
                    if merged.setdefault(name, text) != text:
                        raise entry.error(f'another file sets this to "{merged[name]}"', name)
    return lookups


def _read_form(name: str, table: Table) -> Form:
    table.allow_only(FORM_KEYS)
    if not IDENTIFIER.fullmatch(name):
        raise table.error("a form's name must be a C++ identifier")
    helper = table.get("helper", bool, False)
    if helper and "serves" in table.items:
        raise table.error("a helper serves no problem by itself", "serves")
    return Form(
        name=name,
        device_header=table.get("device_header", str),
        kernel=table.get("kernel", str),
        host_header=table.get("host_header", str),
        config_type=table.get("config_type", str),
        helper=helper,
        allow_spills=table.get("allow_spills", bool, False),
        on_host=table.get("on_host", bool, False),
    )


def _expand_form(form: Form, table: Table, lookups: Lookups) -> Iterator[tuple[Table, Kernel]]:
    optional = ("fallback", "needless_on", *(["serves"] if form.helper else []))
    templates = {key: table.get(key, str, "") if key in optional else table.get(key, str) for key in TEMPLATE_KEYS}
    defaults = _values(table.table("defaults"))
    used_keys = {"tile", *TILE_KEYS, *lookups, *_keys_in(" ".join(templates.values()))}
    for row in table.table_list("rows"):
        row.allow_only(used_keys)
        for own in _multiply_out(row):
            try:
                kernel = _make_kernel(form, templates, _resolve(own, lookups, defaults), defaults)
            except GenError as error:
                raise row.error(str(error)) from error
            yield row, kernel


def _multiply_out(row: Table) -> Iterator[Values]:
    choices = []
    for key, value in row.items.items():
        if value == []:
            raise row.error("an empty list makes no kernel", key)
        choices.append([_text(row, key, item) for item in (value if isinstance(value, list) else [value])])
    if math.prod(map(len, choices)) > MAX_KERNELS:
        raise row.error(f"multiplies out to more than {MAX_KERNELS} kernels")
    for combination in itertools.product(*choices):
        yield dict(zip(row.items, combination, strict=True))


def _resolve(own: Values, lookups: Lookups, defaults: Values) -> Values:
    """Applies the lookups until nothing changes, since one may give the key of another."""
    values = defaults | own
    for _ in range(len(lookups) + 1):
        looked_up: Values = {}
        for key, entries in lookups.items():
            if key in values:
                looked_up |= entries.get(values[key], {})
        previous, values = values, defaults | looked_up | own
        if values == previous:
            return _tile_values(values.get("tile")) | values
    raise GenError("its lookups change each other's keys without end")


def _tile_values(tile: str | None) -> Values:
    if tile is None:
        return {}
    if not re.fullmatch(r"[0-9]+(x[0-9]+){0,2}", tile):
        raise GenError(f'tile "{tile}" is not like "128x256x64"')
    return dict(zip(TILE_KEYS, tile.split("x"), strict=False))


def _keys_in(template: str) -> list[str]:
    return [key.lower() for key in PLACEHOLDER.findall(template)]


def _fill(template: str, values: Values) -> str:
    def value_of(match: re.Match[str]) -> str:
        key = match[1].lower()
        if key not in values:
            raise GenError(f"no value for {match[0]} in the row, its lookups or the defaults")
        return values[key].upper() if match[1].isupper() else values[key]

    return PLACEHOLDER.sub(value_of, template)


def _drop_default_parts(template: str, values: Values, defaults: Values) -> str:
    def kept(match: re.Match[str]) -> str:
        at_defaults = all(key in defaults and values[key] == defaults[key] for key in _keys_in(match[1]))
        return "" if at_defaults else match[1]

    return OPTIONAL_PART.sub(kept, template)


def _make_kernel(form: Form, templates: Mapping[str, str], values: Values, defaults: Values) -> Kernel:
    name = _fill(_drop_default_parts(templates["name"], values, defaults), values)
    shard = _fill(templates["shard"], values)
    for word in (name, shard):
        if not IDENTIFIER.fullmatch(word):
            raise GenError(f'"{word}" must be a C++ identifier')
    tile = [values.get(key, "0") for key in TILE_KEYS]
    if not all(extent.isdecimal() for extent in tile):
        raise GenError(f"{', '.join(TILE_KEYS)} must be whole numbers")
    needless_on = _fill(templates["needless_on"], values)
    if needless_on and not needless_on.isdecimal():
        raise GenError(f'needless_on: "{needless_on}" is not an architecture such as 90')
    config = _fill(templates["config"], values).strip()
    return Kernel(
        form=form,
        name=name,
        shard=shard,
        archs=(ArchRange.parse_host if form.on_host else ArchRange.parse)(_fill(templates["arch"], values)),
        config=form.config_type + config if config.startswith("{") else config,
        serves=None if form.helper else " ".join(_fill(templates["serves"], values).split()),
        tile=tuple(map(int, tile)),
        fallback=_fill(templates["fallback"], values),
        needless_on=int(needless_on) if needless_on else None,
    )
