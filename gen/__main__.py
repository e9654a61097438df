"""The steps of the build that plugins/meson.build runs, and two for scripts."""

import argparse
import sys
from pathlib import Path

from gen import archive, archs, build_folder, emit, nvcc
from gen.files import GenError, write_if_changed
from gen.rows import read_plugin
from gen.selection import Trim, read_kernel_set, select_host_shards, select_shards


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _trim(args: argparse.Namespace) -> Trim:
    kernel_set = read_kernel_set(args.kernel_set) if args.kernel_set else None
    return Trim(args.kernels, args.exclude_kernels, kernel_set, args.ptx)


def _cuda_archs(args: argparse.Namespace) -> list[str]:
    options = build_folder.given_options(args.build_root)
    for name, value in options.items():
        # Meson checks no name that starts with cuda_. It also never forgets one, so an empty value must pass.
        if name.startswith("cuda_arch") and name != "cuda_archs" and value:
            raise GenError(f"there is no option {name}; did you mean cuda_archs? To clear it, give -D{name}=")
    return _words(options.get("cuda_archs", ""))


def _targets(args: argparse.Namespace, trim: Trim) -> list[archs.Target]:
    alias = _cuda_archs(args)
    if alias and args.archs and alias != args.archs:
        raise GenError("cuda_archs and gpu_archs are two names of one option: set only one")
    if not args.nvcc:
        return []
    made_for = trim.kernel_set.archs() if trim.kernel_set else []
    return archs.choose_targets(args.archs or alias, nvcc.toolkit_archs(args.nvcc), made_for)


def configure(args: argparse.Namespace) -> None:
    """Check the rows and the options, and print what Meson needs, as lines of tab-separated fields."""
    plugins = [read_plugin(path) for path in args.configs]
    trim = _trim(args)
    targets = _targets(args, trim)
    records = [("cuda_archs", "", ",".join(_cuda_archs(args))), ("archs", "", ",".join(map(str, targets)) or "none")]
    records += [("warning", "", f"{args.kernel_set}: {text}") for text in trim.check(plugins, targets)]
    if args.nvcc and nvcc.stops_at_ampere(args.nvcc):
        records.append(("warning", "", "before CUDA 12.4, Ada and Hopper GPUs get only Ampere's kernels"))

    stems = {plugin.name for plugin in plugins}
    for plugin in plugins:
        shards = select_shards(plugin, trim, targets, args.cpu_family)
        records += [("input", plugin.name, str(path)) for path in plugin.inputs]
        if gone := plugin.any_shape - {kernel.name for kernel in plugin.kernels}:
            records.append(("warning", "", f"{plugin.name}: any_shape: no row makes {', '.join(sorted(gone))}"))
        for shard in shards:
            stems.add(shard.stem)
            spills = [f"--allow-spills={kernel.name}" for kernel in shard.kernels if kernel.form.allow_spills]
            flags = [f"--flag={flag}" for flag in shard.code.nvcc_flags()]
            records.append(("shard", plugin.name, " ".join([shard.stem, *flags, *spills])))
        host_shards = select_host_shards(plugin, trim, args.cpu_family)
        records += [("host_shard", plugin.name, " ".join([shard.stem, *shard.flags()])) for shard in host_shards]
        built = [kernel.name for shard in shards for kernel in shard.kernels]
        built += [kernel.name for shard in host_shards for kernel in shard.kernels]
        summary = f"{len(built)} of {len(plugin.kernels)} kernels" if plugin.kernels else "host code only"
        records.append(("summary", plugin.name, summary))
        if plugin.trim and (trim.globs or trim.kernel_set):
            records += [("chosen", plugin.name, name) for name in built]
    build_folder.prepare_plugin_folder(args.folder, stems)
    print("\n".join("\t".join(record) for record in records))


def confirm(args: argparse.Namespace) -> None:
    """Stop a build whose cuda_archs changed: some releases of Meson record that, but do not configure again."""
    if _cuda_archs(args) != args.configured:
        raise GenError(f"cuda_archs has changed: run meson setup --reconfigure {args.build_root}")
    args.stamp.touch()


def expand(args: argparse.Namespace) -> None:
    """Write one plugin's device sources, table and manifest."""
    plugin = read_plugin(args.config)
    targets = archs.parse_targets(args.archs)
    shards = select_shards(plugin, _trim(args), targets, args.cpu_family)
    for shard in shards:
        write_if_changed(args.folder / f"{shard.stem}.cu", emit.device_source(shard))
    host_shards = select_host_shards(plugin, _trim(args), args.cpu_family)
    for host_shard in host_shards:
        write_if_changed(args.folder / f"{host_shard.stem}.cpp", emit.host_source(host_shard))
    write_if_changed(args.folder / f"{plugin.name}.table.cpp", emit.host_table(plugin, shards, host_shards))
    # A family that is trimmed to nothing is still built for these GPUs: its table says which kernels are missing.
    untrimmed = select_shards(plugin, Trim(ptx=args.ptx), targets, args.cpu_family)
    write_if_changed(args.folder / f"{plugin.name}.toml", emit.manifest(plugin, untrimmed))


def fatbin(args: argparse.Namespace) -> None:
    """Compile one shard."""
    nvcc.compile_shard(
        args.nvcc, args.flag, args.source, args.output, allow_spills=args.allow_spills, werror=args.werror
    )


def embed(args: argparse.Namespace) -> None:
    """Pack a plugin's fatbins into its archive, and write the source that embeds it."""
    write_if_changed(args.archive, archive.pack(args.packer, args.fatbins))
    write_if_changed(args.source, emit.embedded_archive(args.archive))


def report(args: argparse.Namespace) -> None:
    """Print the kernels, bytes and compile time of each plugin in a build."""
    print(build_folder.size_report(args.build / "plugins"))


def gpus(_: argparse.Namespace) -> None:
    """Print the architectures of this machine's GPUs."""
    print(",".join(map(str, archs.installed_gpus())))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python3 -m gen", description=__doc__)
    subparsers = parser.add_subparsers(required=True, dest="command")
    commands = {}
    for step in (configure, confirm, expand, fatbin, embed, report, gpus):
        commands[step] = subparsers.add_parser(step.__name__, help=step.__doc__)
        commands[step].set_defaults(step=step)

    for step in (configure, expand):
        commands[step].add_argument("--folder", type=Path, required=True)
        commands[step].add_argument("--kernel-set", type=Path)
        commands[step].add_argument("--cpu-family", default="", help="as Meson names it")
        commands[step].add_argument("--no-ptx", dest="ptx", action="store_false")
        for option in ("--archs", "--kernels", "--exclude-kernels"):
            commands[step].add_argument(option, type=_words, default=[])
    for step in (configure, confirm):
        commands[step].add_argument("--build-root", type=Path, required=True)
    commands[configure].add_argument("--nvcc")
    commands[configure].add_argument("configs", type=Path, nargs="*")
    commands[confirm].add_argument("--configured", type=_words, required=True)
    commands[confirm].add_argument("stamp", type=Path)
    commands[expand].add_argument("config", type=Path)
    commands[fatbin].add_argument("--nvcc", required=True)
    commands[fatbin].add_argument("--flag", action="append", default=[])
    commands[fatbin].add_argument("--allow-spills", action="append", default=[], metavar="KERNEL")
    commands[fatbin].add_argument("--werror", action="store_true")
    commands[fatbin].add_argument("source", type=Path)
    commands[fatbin].add_argument("output", type=Path)
    commands[embed].add_argument("--packer", type=Path, required=True)
    commands[embed].add_argument("source", type=Path)
    commands[embed].add_argument("archive", type=Path)
    commands[embed].add_argument("fatbins", type=Path, nargs="+")
    commands[report].add_argument("build", type=Path)
    return parser


def main() -> None:
    args = _parser().parse_args()
    try:
        args.step(args)
    except (GenError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
