# Each example checks its own result, and is a test wherever a plugin that serves it is built.
examples = [
  {'name': 'gemm', 'source': 'gemm.cpp', 'served_by': ['cpu', 'reference'], 'suite': 'cpu'},
  {'name': 'conv', 'source': 'conv.c', 'served_by': ['cpu', 'reference'], 'suite': 'cpu'},
  {'name': 'quantized', 'source': 'quantized.c', 'served_by': ['cpu', 'reference'], 'suite': 'cpu'},
  {'name': 'dlopen', 'source': 'dlopen.c', 'served_by': [], 'dependencies': dl_dep},  # run on an installed tree
  {'name': 'all-reduce', 'source': 'all_reduce.cpp', 'served_by': ['cpu'], 'suite': 'cpu'},
]
if have_cuda
  # Static, so that the program also starts, and skips, where no CUDA library is on the loader's path.
  cudart = cpp.find_library('cudart_static', dirs: cuda_library_dirs, required: false)
  if cudart.found()
    cudart_dep = declare_dependency(compile_args: '-DWITH_CUDA',
      dependencies: [cudart, cuda_headers_dep, dl_dep, threads_dep, cpp.find_library('rt', required: false)])
    examples += [
      {'name': 'gemm-gpu', 'source': 'gemm_gpu.cpp', 'served_by': ['gemm_tensorop'], 'suite': 'gpu',
       'dependencies': cudart_dep},
      {'name': 'all-reduce-gpu', 'source': 'all_reduce.cpp', 'served_by': ['collectives'], 'suite': 'gpu',
       'dependencies': cudart_dep},
    ]
  endif
endif

if tests.allowed()
  foreach example : examples
    program = executable('kreg-example-' + example['name'], example['source'],
      dependencies: [kreg_dep, example.get('dependencies', [])],
      install: get_option('install_tests'), install_rpath: program_rpath, install_tag: 'tests',
    )
    foreach plugin : example['served_by']
      if plugin in plugins
        test('example-' + example['name'], program, depends: plugin_targets, suite: example['suite'],
          is_parallel: example['suite'] == 'cpu')
        break
      endif
    endforeach
  endforeach
endif
