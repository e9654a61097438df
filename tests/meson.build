# Each folder appends to test_suites, and each entry becomes the program kreg-test-<name>, run in the source root:
#   name, sources     required
#   dependencies      besides doctest
#   cpp_args
#   depends           targets that it needs at run time, besides the plugins
#   has_gpu_cases     its TEST_SUITE("gpu") cases run as a test of their own, skipped where there is no GPU
# A folder's run-time fixtures are installed, if install_tests is set, in fixture_install_dir / <folder>.
test_suites = []
install_tests = get_option('install_tests')
fixture_install_dir = get_option('bindir') / 'kreg-test-fixtures'

doctest_main_dep = declare_dependency(
  link_with: static_library('doctest_main', 'support/main.cpp', 'support/paths.cpp',
    dependencies: [doctest_dep, dl_dep], override_options: ['optimization=0']),
  include_directories: '.',
  dependencies: [doctest_dep, dl_dep, threads_dep],
)

unittest_args = ['-B', files('support/unittest_main.py')]

foreach folder : ['core', 'harness', 'conformance', 'cases', 'properties', 'fuzz', 'reference', 'common', 'cli',
                  'plugins', 'cpu', 'conv', 'dwconv', 'quantized', 'collectives', 'nccl', 'costs', 'figures', 'gen',
                  'build', 'python', 'dropin']
  subdir(folder)
endforeach

foreach suite : test_suites
  program = executable('kreg-test-' + suite['name'], suite['sources'],
    dependencies: [doctest_main_dep, suite.get('dependencies', [])],
    cpp_args: suite.get('cpp_args', []),
    override_options: ['optimization=0'],  # assertions are slow to optimise, and the work is in the libraries
    install: install_tests, install_rpath: program_rpath, install_tag: 'tests',
  )
  common = {
    'depends': [get_variable('plugin_targets', []), suite.get('depends', [])],
    'workdir': meson.project_source_root(),
    'timeout': 600,
  }
  test(suite['name'], program, args: '--test-suite-exclude=gpu', suite: 'cpu', kwargs: common)
  if suite['name'] == 'core'
    test('build-skips', python, args: [unittest_args, 'tests.build.test_skips'], suite: 'build', depends: program,
      env: {'TEST_PROGRAM': program.full_path()})
  endif
  if suite.get('has_gpu_cases', false)
    test(suite['name'] + '-gpu', program, args: '--test-suite=gpu', suite: 'gpu', is_parallel: false, kwargs: common)
  endif
endforeach
