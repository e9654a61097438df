test('cli', python, args: [unittest_args, 'tests.cli.test_cli'], suite: 'cpu', timeout: 300,
  depends: [kreg_cli, flawed_plugin, plugin_targets],
  env: {'KREG_PROGRAM': kreg_cli.full_path(), 'KREG_FLAWED': fs.parent(flawed_plugin.full_path())},
)
