if get_variable('cost_models', []).length() == 4
  test('costs', python, args: [unittest_args, 'tests.costs.test_fit'], suite: 'cpu', timeout: 300,
    depends: [cost_models, kreg_fit, kreg_cli, plugin_targets], env: {'BUILD_FOLDER': meson.project_build_root()})
endif
