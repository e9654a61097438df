"""What Meson cannot do in its build folder by itself."""

import configparser
import os
import re
from collections.abc import Collection
from pathlib import Path

from gen.nvcc import compile_seconds


def given_options(build_root: Path) -> dict[str, str]:
    """The -D options, with those that Meson accepts but lets no project declare or read, such as any named cuda_*.

    Call from a child of Meson, which records its command line only after configuring.
    """
    recorded = configparser.ConfigParser(delimiters=["="], interpolation=None)
    recorded.read(build_root / "meson-private/cmd_line.txt", encoding="utf-8")
    options = dict(recorded["options"]) if recorded.has_section("options") else {}
    arguments = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes())
    return options | dict(re.findall("\0-D\0?([^\0=]+)=([^\0]*)", arguments))


def prepare_plugin_folder(folder: Path, stems: Collection[str]) -> None:
    """Makes the build find its own plugins as an installed tree does, and none of an earlier configuration."""
    link = folder.parent / "core/kreg"
    link.parent.mkdir(exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(Path("..", folder.name))
    for path in folder.iterdir():
        if path.suffix in (".toml", ".cu", ".fatbin", ".ptxas", ".images") and path.stem not in stems:
            path.unlink()


def size_report(folder: Path) -> str:
    lines = [f"{'plugin':<16}{'kernels':>8}{'device bytes':>14}{'library bytes':>15}{'nvcc CPU seconds':>18}"]
    for manifest in sorted(folder.glob("*.toml")):
        fatbins = list(folder.glob(f"{manifest.stem}.*.fatbin"))
        kernels = sum(fatbin.with_suffix(".cu").read_bytes().count(b"__global__") for fatbin in fatbins)
        device_bytes = manifest.with_suffix(".images").stat().st_size if fatbins else 0
        library_bytes = (folder / f"libkreg_{manifest.stem}.so").stat().st_size
        seconds = sum(map(compile_seconds, fatbins))
        lines.append(f"{manifest.stem:<16}{kernels:>8}{device_bytes:>14}{library_bytes:>15}{seconds:>18.1f}")
    return "\n".join(lines)
