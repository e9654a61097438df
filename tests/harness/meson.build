flawed_install_dir = fixture_install_dir / 'harness'
flawed_manifest = fs.copyfile('flawed.toml',
  install: install_tests, install_dir: flawed_install_dir, install_tag: 'tests')
flawed_plugin = shared_library('kreg_flawed', 'flawed.cpp', '../../tools/harness/numbers.cpp',
  include_directories: '../../tools',
  dependencies: plugin_host_dep,
  link_depends: flawed_manifest,
  gnu_symbol_visibility: 'inlineshidden',
  install: install_tests, install_dir: flawed_install_dir, install_tag: 'tests',
)

test_suites += {
  'name': 'harness',
  'sources': files('checker_test.cpp', 'data_test.cpp', 'machine_test.cpp'),
  'dependencies': harness_dep,
  'depends': flawed_plugin,
  'has_gpu_cases': true,
}
