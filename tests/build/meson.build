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
