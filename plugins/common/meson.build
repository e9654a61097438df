cost_files = []
foreach model : ['common', 'direct', 'direct_conv', 'dwconv', 'gemv', 'grouped', 'narrow', 'overlap_add', 'patch',
  'planes', 'pointwise', 'portable', 'quantized', 'ragged', 'sliding', 'stem', 'tiny', 'unstaged', 'wgmma']
  cost_files += files(f'../../configs/costs/@model@.toml')
endforeach
costs = custom_target(input: cost_files, output: ['costs.hpp', 'costs.cpp'],
  command: [find_program('env'), 'PYTHONPATH=' + meson.project_source_root(), python, '-B', '-m', 'gen.costs',
            '@OUTPUT@', '@INPUT@'],
  depend_files: files('../../gen/costs.py', '../../gen/files.py'))

plugin_host_sources = [costs, files('sdk/error.cpp')]
if have_cuda
  plugin_host_sources += files(
    'plan/clusters.cpp',
    'plan/copies.cpp',
    'plan/copy_method.cpp',
    'plan/gemm/cut.cpp',
    'plan/gemm/direct.cpp',
    'plan/gemm/indirect.cpp',
    'plan/gemm/inputs.cpp',
    'plan/gemm/lean_output.cpp',
    'plan/gemm/pieces.cpp',
    'plan/gemm/portable.cpp',
    'plan/gemm/product.cpp',
    'plan/narrow_tiling.cpp',
    'plan/no_product.cpp',
    'plan/output.cpp',
    'plan/output_stage.cpp',
    'plan/portable_tiling.cpp',
    'plan/tiling.cpp',
    'plan/wgmma_cost.cpp',
    'plan/wgmma_tiling.cpp',
    'sdk/archive.cpp',
    'sdk/driver.cpp',
    'sdk/images.cpp',
    'sdk/launch.cpp',
    'sdk/tensor_maps.cpp',
  )
endif

plugin_headers_dep = declare_dependency(
  include_directories: include_directories('..', '../../core/include'),
  compile_args: '-DKREG_HAVE_CUDA=@0@'.format(have_cuda.to_int()),
  dependencies: [cuda_headers_dep, threads_dep],
)
plugin_host_dep = declare_dependency(
  link_with: static_library('plugin_host', plugin_host_sources,
    dependencies: [plugin_headers_dep, zstd_dep], gnu_symbol_visibility: 'inlineshidden'),
  sources: costs[0],
  dependencies: plugin_headers_dep,
)

subdir('exchange')
