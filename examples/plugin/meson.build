# A project of its own, which needs only the headers of an installed kreg:
#   meson setup build --pkg-config-path=PREFIX/lib/pkgconfig && meson compile -C build && kreg check mine --path build
project('mine', 'c', meson_version: '>=1.0.1', default_options: ['buildtype=release', 'warning_level=3', 'libdir=lib'])

plugin_dir = get_option('libdir') / 'kreg'
shared_module('mine', 'mine.c',
  dependencies: dependency('kreg').partial_dependency(compile_args: true, includes: true),
  gnu_symbol_visibility: 'hidden',
  install: true, install_dir: plugin_dir,
)
import('fs').copyfile('mine.toml', install: true, install_dir: plugin_dir)
