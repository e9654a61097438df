"""Compiles a shard to a fatbin, and fails where ptxas reports that a kernel lost its speed."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from gen.cache import Cache, Result
from gen.files import SOURCE_ROOT, GenError, write_if_changed

FLAGS = (
    *("-fatbin", "-std=c++20", "-O3", "--expt-relaxed-constexpr", "-Xptxas=-v", "--no-compress"),
    f"-I{SOURCE_ROOT / 'plugins'}",
    f"-I{SOURCE_ROOT / 'core/include'}",
)
# An earlier nvcc lists sm_89 and sm_90, but lacks instructions that the kernels use there, such as the fp8 mma.
FIRST_BEYOND_AMPERE = (12, 4)
AMPERE = 86
TUNED_ARCHS = ("sm_90", "sm_90a")
ENVIRONMENT = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH")
SECONDS_LABEL = "compile seconds:"
STATISTIC = re.compile(r"ptxas info\s*:|\s*\d+ bytes stack frame|\s*$")


def _ask(nvcc: str, option: str) -> str:
    return subprocess.run([nvcc, option], capture_output=True, text=True, check=True).stdout


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"release (\d+)\.(\d+)", version)[0]))


def stops_at_ampere(nvcc: str) -> bool:
    return _release(_ask(nvcc, "--version")) < FIRST_BEYOND_AMPERE


def toolkit_archs(nvcc: str) -> list[int]:
    """Those for which this nvcc can compile the kernels."""
    listed = [int(arch) for arch in re.findall(r"^sm_(\d+)$", _ask(nvcc, "--list-gpu-code"), re.MULTILINE)]
    return [arch for arch in listed if arch <= AMPERE] if stops_at_ampere(nvcc) else listed


def _review(log: str, allow_spills: Collection[str]) -> tuple[list[str], list[str]]:
    """The faults, and the diagnostics. A spill is a fault only where the kernels are tuned: it must not keep the owner
    of another GPU from building."""
    faults, diagnostics = [], []
    kernel = arch = ""
    for line in log.splitlines():
        if entry := re.search(r"Compiling entry function '(\w+)' for '(\w+)'", line):
            kernel, arch = entry.groups()
        elif re.search(r"\bC75\d\d\b", line):  # such as wgmma instructions that were serialised
            faults.append(line.strip())
        elif re.search(r"\b[1-9]\d* bytes spill", line) and kernel not in allow_spills:
            spill = f"{kernel} spills registers on {arch}: {line.strip()}"
            if arch in TUNED_ARCHS:
                faults.append(spill)
            else:
                diagnostics.append(f"warning: {spill}")
        elif not STATISTIC.match(line):
            diagnostics.append(line)
    return faults, diagnostics


def _read_depfile(path: Path) -> list[Path]:
    prerequisites = path.read_text(encoding="utf-8").replace("\\\n", " ").split(":", 1)[1]
    return [Path(word.replace("\\ ", " ")).resolve() for word in re.findall(r"(?:\\ |\S)+", prerequisites)]


def _depfile_text(target: Path, inputs: Sequence[Path]) -> str:
    words = [re.sub(r"([ #])", r"\\\1", str(path)).replace("$", "$$") for path in (target, *inputs)]
    return f"{words[0]}: {' '.join(words[1:])}\n"


def _children_cpu_seconds() -> float:
    """Unlike the wall clock, the same on a busy machine as on an idle one."""
    times = os.times()
    return times.children_user + times.children_system


def _run(command: Sequence[str], source: Path) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        fatbin, depfile = Path(folder, "shard.fatbin"), Path(folder, "shard.d")
        started = _children_cpu_seconds()
        process = subprocess.run(
            [*command, "-MD", "-MF", depfile, "-o", fatbin, source],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        if process.returncode != 0:
            raise GenError(f"nvcc failed on {source}:\n{process.stdout}")
        headers = sorted(set(_read_depfile(depfile)) - {source.resolve()})
        return Result(headers, fatbin.read_bytes(), process.stdout, _children_cpu_seconds() - started)


def compile_shard(
    nvcc: str, flags: Sequence[str], source: Path, fatbin: Path, *, allow_spills: Collection[str], werror: bool
) -> None:
    """Writes the fatbin, and beside it the depfile (.d) and the report of ptxas (.ptxas)."""
    version = _ask(nvcc, "--version")
    flags = [*FLAGS, *flags]

    environment = [os.environ.get(name, "") for name in ENVIRONMENT]
    cache = Cache([version, *flags, *environment, source.read_text(encoding="utf-8")])
    result = cache.fetch()
    if result is None:
        result = _run([nvcc, *flags], source)
        cache.store(result)

    report = fatbin.with_suffix(".ptxas")
    report.write_text(f"{SECONDS_LABEL} {result.seconds:.2f}\n{result.log}", encoding="utf-8")
    faults, diagnostics = _review(result.log, allow_spills)
    sys.stderr.writelines(f"{line}\n" for line in diagnostics)
    if werror and any("warning" in line for line in diagnostics):
        faults.append("warnings are errors in this build")
    if faults:
        raise GenError("\n".join([*faults, f"The whole report is in {report}"]))
    fatbin.with_suffix(".d").write_text(_depfile_text(fatbin, result.inputs), encoding="utf-8")
    write_if_changed(fatbin, result.output)


def compile_seconds(fatbin: Path) -> float:
    """The CPU time that the compilation took, even if this build had it from the cache."""
    first_line = fatbin.with_suffix(".ptxas").read_text(encoding="utf-8").partition("\n")[0]
    return float(first_line.removeprefix(SECONDS_LABEL))
