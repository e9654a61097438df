environment = {'KREG_PROGRAM': kreg_cli.full_path(), 'KREG_FLAWED': fs.parent(flawed_plugin.full_path())}
modules = {'calibrate': 'test_calibrate'}
# What a family offers depends on which of its kernels are built.
is_whole = get_option('plugins') + get_option('kernels') + get_option('exclude_kernels') == []
if have_cuda and is_whole and get_option('kernel_set') == '' and gpu_archs == '90'
  modules += {'costs': 'test_fit'}
endif
foreach name, module : modules
  test(name, python, args: [unittest_args, f'tests.costs.@module@'], suite: 'cpu', timeout: 600,
    depends: [kreg_cli, flawed_plugin, plugin_targets], env: environment)
endforeach
