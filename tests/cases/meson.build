test_suites += {
  'name': 'cases',
  'sources': files('conv_test.cpp', 'gemm_test.cpp', 'limits_test.cpp', 'stream_test.cpp', 'trial.cpp'),
  'dependencies': harness_dep,
  'has_gpu_cases': true,
}
