foreach name, module : {'cli': 'test_cli', 'cli-tune-trim': 'test_tune_trim'}
  test(name, python, args: [unittest_args, f'tests.cli.@module@'], suite: 'cpu', timeout: 300,
    depends: [kreg_cli, flawed_plugin, plugin_targets],
    env: {'KREG_PROGRAM': kreg_cli.full_path(), 'KREG_FLAWED': fs.parent(flawed_plugin.full_path()),
          'GPU_ARCHS': gpu_archs},
  )
endforeach
