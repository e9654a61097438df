plugin_specs += {
  'name': 'cpu',
  'needs_cuda': false,
  'sources': files('plugin.cpp', 'collectives/rank.cpp', 'collectives/reducers.cpp', 'compute.cpp',
                   'plan/depthwise.cpp', 'plan/geometry.cpp', 'plan/lowering.cpp', 'plan/overlap.cpp',
                   'plan/product.cpp', 'plan/small.cpp', 'plan/special.cpp', 'plan/threads.cpp'),
  'dependencies': [collectives_host_dep, dependency('openmp', language: 'cpp', required: false)],
  'cpp_args': ['-ffp-contract=off'],  # reductions give the same bits on every machine
}
