kreg_headers_dep = declare_dependency(include_directories: 'include')

core_exports = meson.current_source_dir() / 'exports.map'

# Files are read rarely, and the code that does it is large, so it is built for size. The kreg program has its own copy
# of this part, for the kernel sets, which the API does not read.
core_documents = static_library('documents',
  'src/support/format.cpp',
  'src/support/locked_file.cpp',
  'src/support/strings.cpp',
  'src/text/comments.cpp',
  'src/text/document.cpp',
  'src/text/record.cpp',
  'src/text/toml.cpp',
  'src/text/workload_file.cpp',
  dependencies: [kreg_headers_dep, fmt_dep, tomlplusplus_dep],
  gnu_symbol_visibility: 'inlineshidden',
  override_options: ['optimization=s'],
)
core_documents_dep = declare_dependency(link_with: core_documents, include_directories: '.', dependencies: fmt_dep)

core_files = static_library('files',
  'src/registry/config.cpp',
  'src/registry/library.cpp',
  'src/registry/manifest.cpp',
  'src/registry/recorder.cpp',
  'src/registry/registry.cpp',
  'src/registry/tuning_store.cpp',
  'src/text/row.cpp',
  'src/text/workload.cpp',
  dependencies: [kreg_headers_dep, boost_dep, fmt_dep],
  gnu_symbol_visibility: 'inlineshidden',
  override_options: ['optimization=s'],
)

kreg_lib = shared_library('kreg',
  'cuda/architectures.cpp',
  'cuda/context.cpp',
  'cuda/driver.cpp',
  'src/api.cpp',
  'src/communicator/api.cpp',
  'src/communicator/binding.cpp',
  'src/communicator/call.cpp',
  'src/communicator/communicator.cpp',
  'src/device.cpp',
  'src/ops/collective/resolve.cpp',
  'src/ops/conv/resolve.cpp',
  'src/ops/footprint.cpp',
  'src/ops/gemm/kinds.cpp',
  'src/ops/gemm/resolve.cpp',
  'src/ops/key.cpp',
  'src/ops/offsets.cpp',
  'src/ops/product.cpp',
  'src/ops/resolver.cpp',
  'src/plan/cache.cpp',
  'src/plan/choice.cpp',
  'src/plan/operands.cpp',
  'src/plan/plan.cpp',
  'src/plan/survey.cpp',
  'src/problem/keys.cpp',
  'src/problem/resolve.cpp',
  'src/problem/scalars.cpp',
  'src/registry/plugin.cpp',
  'src/registry/tuning.cpp',
  'src/registry/vocabulary.cpp',
  'src/support/error.cpp',
  'src/support/fork.cpp',
  'src/text/words.cpp',
  'src/tuning_api.cpp',
  dependencies: [kreg_headers_dep, boost_dep, fmt_dep, threads_dep],
  link_with: [core_files, core_documents],
  cpp_args: '-DKREG_VERSION="@0@"'.format(meson.project_version()),
  gnu_symbol_visibility: 'inlineshidden',
  # Plugins keep pointers into the core, so it stays mapped as they do.
  link_args: ['-Wl,--version-script=' + core_exports, '-Wl,-z,nodelete'],
  link_depends: core_exports,
  soversion: 0,
  install: true,
  install_tag: 'runtime',
)
kreg_dep = declare_dependency(link_with: kreg_lib, dependencies: kreg_headers_dep)

install_subdir('include/kreg', install_dir: get_option('includedir'), install_tag: 'devel')
