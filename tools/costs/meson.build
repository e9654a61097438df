# The families' own objects, linked once more so that their costs can be set from outside.
cost_models = []
foreach target : plugin_targets
  foreach name : ['gemm_simt', 'gemm_tensorop', 'conv', 'dwconv']
    if target.full_path().endswith(f'libkreg_@name@.so')
      cost_models += shared_module(name, name_prefix: '', objects: target.extract_all_objects(recursive: false),
        dependencies: plugin_host_dep, link_depends: 'exports.map',
        link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map')
    endif
  endforeach
endforeach

kreg_fit = executable('kreg-fit', 'fit.cpp', 'main.cpp', 'models.cpp',
  include_directories: '..', dependencies: [kreg_dep, plugin_host_dep.partial_dependency(includes: true, sources: true),
                                            json_dep, dl_dep],
  override_options: ['optimization=1'], implicit_include_directories: false)
