# The test fits among all of Hopper's candidates.
is_untrimmed = get_option('kernels') + get_option('exclude_kernels') == [] and get_option('kernel_set') == ''
if get_variable('cost_models', []).length() == 4 and is_untrimmed and '90' in gpu_archs.split(',')
  test('costs', python, args: [unittest_args, 'tests.costs.test_fit'], suite: 'cpu', timeout: 300,
    depends: [cost_models, kreg_fit, kreg_cli, plugin_targets], env: {'BUILD_FOLDER': meson.project_build_root()})
endif
