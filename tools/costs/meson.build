# The families' own objects, linked once more so that their costs can be set from outside.
cost_models = []
foreach name, library : plugin_libraries
  if name in ['gemm_simt', 'gemm_tensorop', 'conv', 'dwconv']
    cost_models += shared_module(name, name_prefix: '', objects: library.extract_all_objects(recursive: false),
      dependencies: plugin_host_dep, link_depends: 'exports.map',
      link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map')
  endif
endforeach

kreg_fit = executable('kreg-fit', 'fit.cpp', 'main.cpp', 'models.cpp',
  include_directories: '..', dependencies: [kreg_dep, plugin_host_dep.partial_dependency(includes: true, sources: true),
                                            json_dep, dl_dep],
  override_options: ['optimization=1'], implicit_include_directories: false)
