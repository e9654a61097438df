if 'gemm_quantized' in plugins
  test_suites += {
    'name': 'quantized',
    'sources': files('choice_test.cpp', 'layout_test.cpp', 'results_test.cpp', '../cases/trial.cpp'),
    'dependencies': harness_dep,
    'has_gpu_cases': true,
  }
endif
