plugin_specs += {
  'name': 'reference',
  'needs_cuda': false,
  'sources': files('plugin.cpp', 'host/conv.cpp', 'host/gemm.cpp', 'host/parallel.cpp', 'device/schedule.cpp') +
             (have_cuda ? files('device/plan.cpp') : []),
  'cpp_args': ['-O3'],  # in any build type: every test waits for the oracle
}
