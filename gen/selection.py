"""Which kernels a build compiles, and in which shards."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from gen.archs import Code, Target, code_for
from gen.files import FORMAT_VERSION, GenError, Table, read_toml
from gen.rows import Kernel, Plugin


@dataclass(frozen=True)
class KernelSet:
    """An architecture without a list of its own takes that of the nearest older one."""

    lists: Mapping[int, frozenset[str]]  # by architecture; 0 for a list that names none
    needs_fallbacks: bool = False  # a problem limits the workspace, or asks how to split

    def list_for(self, arch: int) -> int | None:
        return max((listed for listed in self.lists if listed <= arch), default=None)

    def holds(self, name: str, arch: int) -> bool:
        listed = self.list_for(arch)
        return listed is not None and name in self.lists[listed]

    def archs(self) -> list[int]:
        return sorted(filter(None, self.lists))

    def with_fallbacks(self, plugin: Plugin) -> "KernelSet":
        def fallbacks(names: frozenset[str]) -> set[str]:
            globs = {kernel.fallback for kernel in plugin.kernels if self.needs_fallbacks and kernel.name in names}
            return {kernel.name for kernel in plugin.kernels for glob in globs if fnmatchcase(kernel.name, glob)}

        return KernelSet({arch: names | fallbacks(names) for arch, names in self.lists.items()})


@dataclass(frozen=True)
class Trim:
    """Keeps what `globs` or `kernel_set` pick (all that can win, if neither is given), less what `excluded` matches."""

    globs: Sequence[str] = ()
    excluded: Sequence[str] = ()
    kernel_set: KernelSet | None = None
    ptx: bool = True

    def keeps(self, kernel: Kernel, arch: int) -> bool:
        if self.globs or self.kernel_set:
            picked = any(fnmatchcase(kernel.name, glob) for glob in self.globs) or (
                self.kernel_set is not None and self.kernel_set.holds(kernel.name, arch)
            )
        else:
            picked = arch != kernel.needless_on
        return picked and not any(fnmatchcase(kernel.name, glob) for glob in self.excluded)

    def check(self, plugins: Sequence[Plugin], targets: Sequence[Target]) -> list[str]:
        """Refuses a glob that matches nothing, and returns the warnings about the kernel set."""
        known = {kernel.name for plugin in plugins if plugin.trim for kernel in plugin.kernels}
        for option, globs in (("kernels", self.globs), ("exclude_kernels", self.excluded)):
            for glob in globs:
                if not any(fnmatchcase(name, glob) for name in known):
                    families = ", ".join(plugin.name for plugin in plugins if plugin.trim and plugin.kernels)
                    raise GenError(f'{option}: "{glob}" matches no kernel of the families built ({families or "none"})')
        return list(_set_warnings(self.kernel_set, known, targets)) if self.kernel_set else []


def _set_warnings(kernel_set: KernelSet, known: set[str], targets: Sequence[Target]) -> Iterator[str]:
    names: set[str] = set()
    for target in targets:
        listed = kernel_set.list_for(target.arch)
        advice = f"has no kernels for sm_{target.arch}; kreg trim --device sm_{target.arch} chooses them"
        if listed is None:
            raise GenError(f"kernel_set: {advice}")
        if listed not in (0, target.arch):
            yield f"{advice}. Meanwhile it takes those for sm_{listed}"
        names |= kernel_set.lists[listed]
    if gone := sorted(names - known):
        yield f"no family that is built has {', '.join(gone)}"


@dataclass(frozen=True)
class Shard:
    stem: str  # of its files
    code: Code
    kernels: list[Kernel]


@dataclass(frozen=True)
class HostShard:
    stem: str
    level: int
    kernels: list[Kernel]

    def flags(self) -> list[str]:
        macros = [f"-DKREG_X86_LEVEL={self.level}", f"-DKREG_HOST_LEVEL=level{self.level}"]
        return macros + ([f"-march=x86-64-v{self.level}"] if self.level else [])


def read_kernel_set(path: Path) -> KernelSet:
    top = read_toml(path, default_version=FORMAT_VERSION)
    top.allow_only(("version", "kernels", "problem", "defaults"))  # the last two are the workload that it was made for
    workload = str([top.items.get("problem"), top.items.get("defaults")])
    needs_fallbacks = "max_workspace" in workload or "split_mode" in workload
    if not isinstance(top.items.get("kernels"), dict):
        return KernelSet({0: _names(top, "kernels")}, needs_fallbacks)
    table = top.table("kernels")
    lists = {}
    for key in table.items:
        if not re.fullmatch("sm_[1-9][0-9]{1,2}", key):
            raise table.error("must be an architecture such as sm_90", key)
        lists[int(key.removeprefix("sm_"))] = _names(table, key)
    return KernelSet(lists, needs_fallbacks)


def _names(table: Table, key: str) -> frozenset[str]:
    return frozenset(name.strip().lower() for name in table.strings(key))


def select_shards(plugin: Plugin, trim: Trim, targets: Sequence[Target], cpu_family: str = "") -> list[Shard]:
    if trim.kernel_set:
        trim = replace(trim, kernel_set=trim.kernel_set.with_fallbacks(plugin))
    wanted = {
        kernel.name: [target for target in targets if not plugin.trim or trim.keeps(kernel, target.arch)]
        for kernel in plugin.kernels
    }
    # Helpers stay as long as anything is left that could launch them.
    keeps_helpers = any(wanted.values())
    shards: dict[str, Shard] = {}
    for kernel in plugin.kernels:
        whole = code_for(kernel.archs, targets, cpu_family, ptx=trim.ptx)
        kept = targets if kernel.form.helper and keeps_helpers else wanted[kernel.name]
        code = code_for(kernel.archs, kept, cpu_family, ptx=trim.ptx)
        if code and not kernel.form.on_host:
            stem = f"{plugin.name}.{kernel.shard}.{kernel.archs.label()}"
            if code != whole:
                stem += ".for_" + "_".join(map(str, code.targets))
            shards.setdefault(stem, Shard(stem, code, [])).kernels.append(kernel)
    return list(shards.values())


def select_host_shards(plugin: Plugin, trim: Trim, cpu_family: str) -> list[HostShard]:
    """Lowest level first: the linker keeps its first copy of an inline function, which all callers must survive."""
    shards: dict[str, HostShard] = {}
    for kernel in plugin.kernels:
        level = kernel.archs.first
        if (
            kernel.form.on_host
            and (level == 0 or cpu_family == "x86_64")
            and (not plugin.trim or trim.keeps(kernel, 0))
        ):
            stem = f"{plugin.name}.{kernel.shard}.level{level}"
            shards.setdefault(stem, HostShard(stem, level, [])).kernels.append(kernel)
    return sorted(shards.values(), key=lambda shard: shard.level)
