"""Which GPUs a row serves, which the build targets, and the code that follows from the two."""

import ctypes
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gen.files import GenError

OLDEST_ARCH = 75
DEFAULT_ARCH = 90
MAJOR_ARCHS = (80, 90, 100, 120)  # the first of each major version
# Orin and Thor, which CUDA 12 numbers 101. A Tegra takes only its own machine code, and no other GPU takes that.
TEGRA_ARCHS = (87, 88, 101, 110)
TEGRA_CPU_FAMILY = "aarch64"
HOST_LEVELS = {"any": 0, "x86-64-v2": 2, "x86-64-v3": 3, "x86-64-v4": 4}


@dataclass(frozen=True)
class ArchRange:
    first: int
    last: int = 0  # 0: every later one
    suffix: str = ""  # "a": uses instructions that no other architecture has

    @staticmethod
    def parse(text: str) -> "ArchRange":
        match = re.fullmatch(r"([1-9][0-9]{1,2})(?:(a)|-([1-9][0-9]{1,2}))?", text)
        if not match or int(match[3] or match[1]) < int(match[1]):
            raise GenError(f'"{text}" is not like "90a", "75" or "75-89"')
        first = int(match[1])
        return ArchRange(first, first, "a") if match[2] else ArchRange(first, int(match[3] or 0))

    @staticmethod
    def parse_host(text: str) -> "ArchRange":
        """On a CPU the number is an x86-64 level, and 0 stands for any processor."""
        if text not in HOST_LEVELS:
            raise GenError(f'"{text}" is not one of {", ".join(HOST_LEVELS)}')
        return ArchRange(HOST_LEVELS[text])

    def __contains__(self, arch: int) -> bool:
        return self.first <= arch and (self.last == 0 or arch <= self.last)

    def label(self) -> str:
        return f"sm{self.first}" + (self.suffix or (f"_{self.last}" if self.last else ""))


@dataclass(frozen=True, order=True)
class Target:
    """The code of `arch`, assembled for `machine`. They differ only to test an older path on a newer GPU."""

    arch: int
    machine: int

    def __str__(self) -> str:
        return str(self.arch) if self.arch == self.machine else f"{self.arch}on{self.machine}"


@dataclass(frozen=True)
class Code:
    """What one fatbin holds."""

    targets: tuple[Target, ...]
    suffix: str
    ptx_archs: tuple[int, ...]  # oldest first

    def nvcc_flags(self) -> list[str]:
        pairs = [(f"{target.arch}{self.suffix}", f"sm_{target.machine}{self.suffix}") for target in self.targets]
        pairs += [(str(arch), f"compute_{arch}") for arch in self.ptx_archs]
        return [f"-gencode=arch=compute_{arch},code={code}" for arch, code in pairs]

    def manifest_names(self) -> list[str]:
        machine_code = [f"sm_{target.arch}{self.suffix}" for target in self.targets]
        return machine_code + [f"compute_{arch}" for arch in self.ptx_archs]


def code_for(archs: ArchRange, targets: Sequence[Target], cpu_family: str = "", *, ptx: bool = True) -> Code | None:
    served = tuple(t for t in targets if t.arch in archs and (not archs.suffix or t.machine == t.arch))
    if not served:
        return None
    if not ptx:
        return Code(served, archs.suffix, ())
    highest = max(served).arch
    # Machine code covers the rest of its major version; only later ones need PTX.
    covered = highest if highest in TEGRA_ARCHS else highest // 10 * 10 + 9
    ptx_archs = {highest} if archs.last == 0 or archs.last > covered else set()
    # So do those that lie between two targets.
    for gpu in MAJOR_ARCHS + (TEGRA_ARCHS if cpu_family == TEGRA_CPU_FAMILY else ()):
        older = [target.arch for target in served if target.arch <= gpu]
        if gpu in archs and older and max(older) != gpu:
            ptx_archs.add(max(older))
    return Code(served, archs.suffix, tuple(sorted(ptx_archs)))


def parse_targets(words: Sequence[str]) -> list[Target]:
    if list(words) == ["none"]:
        return []
    by_machine: dict[int, Target] = {}
    for word in words:
        match = re.fullmatch(r"([0-9]{2,3})(?:on([0-9]{2,3}))?", word)
        if not match:
            raise GenError(f'architecture "{word}": give numbers such as 75,80,90, or none alone')
        target = Target(int(match[1]), int(match[2] or match[1]))
        if target.arch < OLDEST_ARCH:
            raise GenError(f'architecture "{word}": the oldest that kreg supports is {OLDEST_ARCH}')
        if target.machine < target.arch:
            raise GenError(f'architecture "{word}": code cannot run on an older GPU than its own')
        if by_machine.setdefault(target.machine, target) != target:
            raise GenError(f"architectures {by_machine[target.machine]} and {word} both make code for one GPU")
    return sorted(by_machine.values())


def installed_gpus() -> list[int]:
    """The architectures of this machine's GPUs that kreg supports."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) != 0 or driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return []
    archs = set()
    for ordinal in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
        archs.add(10 * major.value + minor.value)
    return sorted(arch for arch in archs if arch >= OLDEST_ARCH)


def choose_targets(words: Sequence[str], toolkit_archs: Sequence[int], made_for: Sequence[int] = ()) -> list[Target]:
    """`made_for` holds the architectures of a kernel set, which stand in if the default is none of them."""
    if not words:
        # A GPU newer than the Toolkit runs the PTX of the newest architecture that the Toolkit knows.
        found = [min(arch, max(toolkit_archs)) for arch in installed_gpus() or [DEFAULT_ARCH]]
        words = [str(arch) for arch in (made_for if made_for and set(made_for).isdisjoint(found) else found)]
    targets = parse_targets(words)
    for target in targets:
        if target.arch not in toolkit_archs or target.machine not in toolkit_archs:
            known = ",".join(str(arch) for arch in sorted(toolkit_archs) if arch >= OLDEST_ARCH)
            raise GenError(f'architecture "{target}": this nvcc compiles for {known}; later ones need a later Toolkit')
    return targets
