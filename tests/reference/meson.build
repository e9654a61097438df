if 'reference' in plugins
  test_suites += {
    'name': 'reference',
    'sources': files('conv_test.cpp', 'device_test.cpp', 'epilogue_test.cpp', 'gemm_test.cpp', 'run.cpp',
                     'special_test.cpp', 'types_test.cpp'),
    'dependencies': harness_dep,
    'has_gpu_cases': true,
  }
endif
