"""Checked reading of TOML, and writing that leaves an unchanged file alone."""

import codecs
import contextlib
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SOURCE_ROOT = Path(__file__).resolve().parent.parent
FORMAT_VERSION = 1
MAX_FILE_BYTES = 4 << 20
MAX_DEPTH = 8

# Each ends at the end of the text too, so that none is tried twice.
STRING_OR_COMMENT = re.compile(
    r'"""(?:[^\\]|\\.?)*?(?:"{3,5}|\Z)|"(?:[^"\\]|\\.)*"?' r"|'''.*?(?:'{3,5}|\Z)|'[^']*'?|#[^\n]*", re.DOTALL
)

T = TypeVar("T")
KIND_NAMES: dict[type, str] = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


class GenError(Exception):
    """Bad input, with a message for the user."""


@dataclass(frozen=True)
class Table:
    """A TOML table that knows where it came from, for messages."""

    path: Path
    key: str
    items: dict[str, object]

    def key_of(self, name: str) -> str:
        return ".".join(part for part in (self.key, name) if part)

    def error(self, message: str, name: str = "") -> GenError:
        return GenError(": ".join(part for part in (str(self.path), self.key_of(name), message) if part))

    def allow_only(self, names: Collection[str]) -> None:
        for name in self.items:
            if name not in names:
                raise self.error(f"unknown key; the keys are {', '.join(sorted(names))}", name)

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self.items.get(name, default)
        if value is None:
            raise self.error("missing", name)
        if type(value) is not kind:  # not isinstance, to which a bool is an int
            raise self.error(f"must be {KIND_NAMES[kind]}", name)
        return value

    def strings(self, name: str, default: list[str] | None = None) -> list[str]:
        values = self.get(name, list, default)
        if not all(isinstance(value, str) for value in values):
            raise self.error("must be a list of strings", name)
        return values

    def table(self, name: str) -> "Table":
        return Table(self.path, self.key_of(name), self.get(name, dict, {}))

    def subtables(self) -> dict[str, "Table"]:
        return {name: self.table(name) for name in self.items}

    def table_list(self, name: str) -> list["Table"]:
        values = self.get(name, list)
        if not all(isinstance(value, dict) for value in values):
            raise self.error("must be a list of tables", name)
        return [Table(self.path, f"{self.key_of(name)}[{index}]", value) for index, value in enumerate(values)]


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return max((1 + _depth(item) for item in (value.values() if isinstance(value, dict) else value)), default=0)


def _parse(text: str) -> dict[str, object]:
    """Dotted keys are measured first, since tomllib takes quadratic time over them."""
    pieces = re.split(r"[=,\n]", STRING_OR_COMMENT.sub("", text))
    if all(piece.count(".") <= MAX_DEPTH for piece in pieces):
        with contextlib.suppress(RecursionError):
            if _depth(items := tomllib.loads(text)) <= MAX_DEPTH:
                return items
    raise ValueError(f"nested deeper than the limit of {MAX_DEPTH}")


def read_toml(path: Path, default_version: int | None = None) -> Table:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise GenError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise GenError(f"{path}: is UTF-16; save it as UTF-8")
        table = Table(path, "", _parse(data.decode("utf-8-sig")))
    except OSError as error:
        raise GenError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise GenError(f"{path}: {error}") from error
    version = table.get("version", int, default_version)
    if version != FORMAT_VERSION:
        raise table.error(f"is {version}, but this kreg reads version {FORMAT_VERSION}", "version")
    return table


def write_if_changed(path: Path, content: str | bytes) -> None:
    """Keeps the time stamp of an unchanged file, so that Ninja skips what depends on it."""
    data = content.encode() if isinstance(content, str) else content
    if not path.exists() or path.read_bytes() != data:
        path.write_bytes(data)
