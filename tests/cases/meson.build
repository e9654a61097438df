test_suites += {
  'name': 'cases',
  'sources': files('conv_test.cpp', 'crowded_test.cpp', 'gemm_test.cpp', 'limits_test.cpp', 'non_finite_test.cpp',
    'stream_test.cpp', 'terms.cpp', 'tf32_test.cpp', 'trial.cpp'),
  'dependencies': harness_dep,
  'has_gpu_cases': true,
}
