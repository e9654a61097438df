if 'cpu' not in plugins or 'reference' not in plugins
  subdir_done()
endif

test_suites += {
  'name': 'cpu',
  'sources': files('kernels_test.cpp', 'padding_test.cpp', 'plugin_test.cpp', 'scratch_test.cpp'),
  'dependencies': harness_dep,
}

openmp_dep = dependency('openmp', language: 'cpp', required: false)
if openmp_dep.found()
  fork_program = executable('fork', 'fork_program.cpp', dependencies: [kreg_dep, openmp_dep],
    override_options: ['optimization=0'])
  test('cpu-fork', fork_program, suite: 'cpu', depends: plugin_targets, timeout: 120)
endif
