environment = {'KREG_PROGRAM': kreg_cli.full_path(), 'KREG_FLAWED': fs.parent(flawed_plugin.full_path())}
modules = {'calibrate': 'test_calibrate'}
# A fit needs the cost models of every family, though none of their kernels.
if have_cuda and get_option('plugins') == []
  modules += {'costs': 'test_fit'}
endif
foreach name, module : modules
  test(name, python, args: [unittest_args, f'tests.costs.@module@'], suite: 'cpu', timeout: 600,
    depends: [kreg_cli, flawed_plugin, plugin_targets], env: environment)
endforeach
