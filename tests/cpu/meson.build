if 'cpu' not in plugins or 'reference' not in plugins
  subdir_done()
endif

test_suites += {
  'name': 'cpu',
  'sources': files('kernels_test.cpp', 'plugin_test.cpp', 'scratch_test.cpp'),
  'dependencies': harness_dep,
}
