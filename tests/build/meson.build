# These run the Meson that configured this build, which only MESONINTROSPECT reveals.
build_test_env = {
  'MESONINTROSPECT': run_command('printenv', 'MESONINTROSPECT', check: true).stdout().strip(),
  'BUILD_ROOT': meson.global_build_root(),
  'PLUGINS': ' '.join(plugins.keys()),
  'GPU_ARCHS': gpu_archs,
  'NVCC': have_cuda ? nvcc.full_path() : '',
}
foreach name : ['abi', 'options', 'install', 'hosts', 'guide', 'families']
  test(f'build-@name@', python, args: [unittest_args, f'tests.build.test_@name@'], suite: 'build', timeout: 1200,
    env: build_test_env, depends: [kreg_cli, plugin_targets])
endforeach

if plugin_archives.keys().length() > 0
  images_test = executable('kreg-test-images', 'images_test.cpp',
    cpp_args: '-DMOCK_DRIVER="@0@"'.format(meson.project_build_root() / 'tests/core/libmock_driver.so'),
    dependencies: [doctest_main_dep, plugin_host_dep], override_options: ['optimization=0'])
  foreach name, packed : plugin_archives
    paths = []
    foreach target : [packed[0]] + packed[1]
      paths += target.full_path()
    endforeach
    test(f'build-images-@name@', images_test, suite: 'build', timeout: 300,
      env: {'PACKED_FILES': ':'.join(paths)}, depends: [core_fixtures, plugin_targets])
  endforeach
endif
