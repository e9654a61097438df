if 'dwconv' in plugins
  test_suites += {
    'name': 'dwconv',
    'sources': files('choice_test.cpp', 'results_test.cpp', '../cases/trial.cpp'),
    'dependencies': harness_dep,
    'has_gpu_cases': true,
  }
endif
