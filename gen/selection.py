"""Which kernels a build compiles, and in which shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from gen.archs import Code, Target, code_for
from gen.files import GenError, read_toml
from gen.rows import Kernel, Plugin


@dataclass(frozen=True)
class Trim:
    """Keeps what `globs` or `names` pick (all, if neither is given), less what `excluded` matches."""

    globs: Sequence[str] = ()
    excluded: Sequence[str] = ()
    names: frozenset[str] | None = None

    def keeps(self, name: str) -> bool:
        if self.names is None and not self.globs:
            picked = True
        else:
            picked = name in (self.names or ()) or any(fnmatchcase(name, glob) for glob in self.globs)
        return picked and not any(fnmatchcase(name, glob) for glob in self.excluded)

    def check(self, plugins: Sequence[Plugin]) -> list[str]:
        """Refuses a glob that matches nothing, and returns the names that are gone."""
        known = {kernel.name for plugin in plugins if plugin.trim for kernel in plugin.kernels}
        for option, globs in (("kernels", self.globs), ("exclude_kernels", self.excluded)):
            for glob in globs:
                if not any(fnmatchcase(name, glob) for name in known):
                    families = ", ".join(plugin.name for plugin in plugins if plugin.trim and plugin.kernels)
                    raise GenError(f'{option}: "{glob}" matches no kernel of the families built ({families or "none"})')
        return sorted((self.names or frozenset()) - known)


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
        return [f"-DKREG_HOST_LEVEL=level{self.level}", *([f"-march=x86-64-v{self.level}"] if self.level else [])]


def read_kernel_set(path: Path) -> frozenset[str]:
    """Other keys are left alone: a set may also hold the problems that it was made for."""
    return frozenset(read_toml(path).strings("kernels"))


def select_shards(plugin: Plugin, trim: Trim, targets: Sequence[Target]) -> list[Shard]:
    kept = {kernel.name for kernel in plugin.kernels if not plugin.trim or trim.keeps(kernel.name)}
    shards: dict[str, Shard] = {}
    for kernel in plugin.kernels:
        code = None if kernel.form.on_host else code_for(kernel.archs, targets)
        # Helpers stay as long as anything is left that could launch them.
        if code and (kernel.name in kept or (kernel.form.helper and kept)):
            stem = f"{plugin.name}.{kernel.shard}.{kernel.archs.label()}"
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
            and (not plugin.trim or trim.keeps(kernel.name))
        ):
            stem = f"{plugin.name}.{kernel.shard}.level{level}"
            shards.setdefault(stem, HostShard(stem, level, [])).kernels.append(kernel)
    return sorted(shards.values(), key=lambda shard: shard.level)
