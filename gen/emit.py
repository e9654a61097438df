"""The text of every generated file."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gen.files import FORMAT_VERSION, SOURCE_ROOT
from gen.rows import Kernel, Plugin
from gen.selection import HostShard, Shard

BANNER = "Written by gen from configs/plugins. Do not edit."
ARCHIVE_SYMBOL = "kreg_archive"


def _source(headers: Iterable[str], body: Iterable[str]) -> str:
    includes = [f'#include "{header}"' for header in dict.fromkeys(headers)]
    return "\n".join([f"// {BANNER}", *includes, "", "namespace kreg {", *body, "}  // namespace kreg", ""])


def device_source(shard: Shard) -> str:
    body = []
    for kernel in shard.kernels:
        alias = f"{kernel.name}_t"
        body += [
            f"using {alias} = {kernel.form.kernel}<({kernel.config})>;",
            f'extern "C" __global__ __launch_bounds__({alias}::threads, {alias}::min_blocks)',
            f"void {kernel.name}(const __grid_constant__ {alias}::Params params) {{ {alias}::run(params); }}",
        ]
    return _source((kernel.form.device_header for kernel in shard.kernels), body)


def _host_function(kernel: Kernel) -> str:
    return f"void {kernel.name}(const {kernel.form.config_type}::Params& params)"


def host_source(shard: HostShard) -> str:
    body = [f"{_host_function(k)} {{ {k.form.kernel}<({k.config})>::run(params); }}" for k in shard.kernels]
    return _source((kernel.form.device_header for kernel in shard.kernels), body)


def _kernel_entry(kernel: Kernel, shard_index: int | None, *, on_host: bool, any_shape: bool) -> str:
    info = {
        "struct_size": "sizeof(kreg_kernel_info)",
        "name": json.dumps(kernel.name),
        "serves": "nullptr" if kernel.serves is None else json.dumps(kernel.serves),
        "tile": "{" + ", ".join(map(str, kernel.tile)) + "}",
        "device_kind": "KREG_DEVICE_CPU" if kernel.form.on_host else "KREG_DEVICE_CUDA",
        "min_arch": kernel.archs.first,
        "max_arch": kernel.archs.last,
        "built": int(shard_index is not None or on_host),
    }
    if any_shape:
        info["any_shape"] = 1
    fields = ", ".join(f".{name} = {value}" for name, value in info.items())
    return f"{{{{{fields}}}, {'nullptr' if shard_index is None else f'&shard_{shard_index}'}}}"


def _span(name: str, element: str, entries: Sequence[str]) -> list[str]:
    """Defines a span over an array. Both are constant data, so loading a plugin runs no code."""
    span = f"constinit const std::span<const {element}> {name}"
    if not entries:
        return [span + ";"]
    array = [f"static constexpr {element} {name}_data[] = {{", *(f"    {entry}," for entry in entries), "};"]
    return [*array, f"{span}{{{name}_data}};"]


def host_table(plugin: Plugin, shards: Sequence[Shard], host_shards: Sequence[HostShard] = ()) -> str:
    functions = {kernel.name: _host_function(kernel) for shard in host_shards for kernel in shard.kernels}
    body = [f"{function};" for function in functions.values()]
    if shards:
        body.append(f'extern "C" const unsigned char {ARCHIVE_SYMBOL}[];')
    for index, shard in enumerate(shards):
        archs = ", ".join(str(target.arch) for target in shard.code.targets)
        oldest_ptx = min(shard.code.ptx_archs, default=0)
        body += [
            f"static constexpr int shard_{index}_archs[] = {{{archs}}};",
            f"static constexpr Shard shard_{index}{{{ARCHIVE_SYMBOL}, shard_{index}_archs, {oldest_ptx}, {index}}};",
        ]
    shard_of = {kernel.name: index for index, shard in enumerate(shards) for kernel in shard.kernels}
    entries = [
        _kernel_entry(k, shard_of.get(k.name), on_host=k.name in functions, any_shape=k.name in plugin.any_shape)
        for k in plugin.kernels
    ]
    body += _span("all_kernels", "Kernel", entries)
    for form in plugin.forms:
        rows = [
            f"{{&all_kernels_data[{i}], {k.config}{f', {k.name}' if k.name in functions else ''}}}"
            for i, k in enumerate(plugin.kernels)
            if k.form is form
        ]
        body += _span(f"{form.name}_rows", f"{'HostRow' if form.on_host else 'Row'}<{form.config_type}>", rows)
    return _source(["common/sdk/table.hpp", *(form.host_header for form in plugin.forms)], body)


def embedded_archive(archive: Path) -> str:
    """The digest makes this source change whenever the archive does."""
    directives = [
        ".pushsection .rodata",
        ".balign 8",
        f".globl {ARCHIVE_SYMBOL}",
        f".hidden {ARCHIVE_SYMBOL}",
        f'{ARCHIVE_SYMBOL}: .incbin "{archive}"',
        f"/* {hashlib.sha256(archive.read_bytes()).hexdigest()} */",
        ".popsection",
    ]
    assembly = json.dumps("\n".join(directives), ensure_ascii=False)
    return f"// {BANNER}\nasm({assembly});\n"


def _plugin_abi() -> int:
    header = (SOURCE_ROOT / "core/include/kreg/plugin.h").read_text(encoding="utf-8")
    return int(re.findall(r"#define KREG_PLUGIN_ABI (\d+)", header)[0])


def manifest(plugin: Plugin, shards: Sequence[Shard]) -> str:
    keys = {
        "version": FORMAT_VERSION,
        "name": plugin.name,
        "abi": _plugin_abi(),
        "library": f"libkreg_{plugin.name}.so",
        "operations": plugin.operations,
        "devices": plugin.devices,
        "on_request": plugin.on_request,
        "last_resort": plugin.last_resort,
    }
    if not all(form.on_host for form in plugin.forms):
        keys["architectures"] = sorted({name for shard in shards for name in shard.code.manifest_names()})
    # For these types, JSON and TOML spell values alike.
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
