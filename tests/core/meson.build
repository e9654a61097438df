core_fixtures = []
foreach name, build : {
  'fake_plugin': {'sources': 'fixtures/fake_plugin.cpp'},
  'unlinked_plugin': {'sources': 'fixtures/fake_plugin.cpp', 'cpp_args': '-DWITH_UNDEFINED_SYMBOL'},
  'no_plugin': {'sources': 'fixtures/mock_driver.cpp'},
  'mock_driver': {'sources': 'fixtures/mock_driver.cpp', 'link_args': '-Wl,-soname,libcuda.so.1'},
}
  core_fixtures += shared_module(name, kwargs: build,
    dependencies: kreg_headers_dep,
    override_options: ['optimization=0'],
    install: install_tests, install_dir: fixture_install_dir / 'core', install_tag: 'tests',
  )
endforeach

core_sandbox_dep = declare_dependency(
  link_with: static_library('core_sandbox', 'sandbox.cpp',
    dependencies: [kreg_headers_dep, doctest_dep], include_directories: '..', override_options: ['optimization=0']),
  dependencies: kreg_dep,
)

test_suites += [
  {
    'name': 'core',
    'sources': files('abi_test.cpp', 'choice_test.cpp', 'config_test.cpp', 'costs_test.cpp', 'device_test.cpp',
                     'formats_test.cpp',
                     'fork_test.cpp', 'loading_test.cpp', 'overlap_test.cpp', 'problem_test.cpp', 'record_test.cpp',
                     'run_test.cpp', 'text_test.cpp', 'tuning_store_test.cpp', 'weights_test.cpp'),
    'dependencies': core_sandbox_dep,
    'depends': core_fixtures,
    'has_gpu_cases': true,
  },
  {
    'name': 'core-driver',
    'sources': files('driver_test.cpp'),
    'dependencies': core_sandbox_dep,
    'depends': core_fixtures,
  },
  {
    'name': 'core-launches',
    'sources': files('launches_test.cpp'),
    'dependencies': core_sandbox_dep,
    'depends': core_fixtures,
  },
  {
    'name': 'core-stress',
    'sources': files('heap.cpp', 'memory_test.cpp', 'threads_test.cpp'),
    'dependencies': core_sandbox_dep,
    'depends': core_fixtures,
  },
]
