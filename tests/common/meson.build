test_suites += {
  'name': 'common',
  'sources': files('epilogue_test.cpp', 'groups_test.cpp', 'schedule_test.cpp', 'thread_map_test.cpp'),
  'dependencies': [harness_dep, plugin_headers_dep],
  'has_gpu_cases': true,
}
