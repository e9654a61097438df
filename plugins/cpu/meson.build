plugin_specs += {
  'name': 'cpu',
  'needs_cuda': false,
  'sources': files('plugin.cpp', 'collectives/rank.cpp', 'collectives/reducers.cpp'),
  'dependencies': collectives_host_dep,
  'cpp_args': ['-ffp-contract=off'],  # reductions give the same bits on every machine
}
