test_suites += {
  'name': 'conformance',
  'sources': files('conformance_test.cpp'),
  'dependencies': harness_dep,
  'depends': flawed_plugin,
  'has_gpu_cases': true,
}
