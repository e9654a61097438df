if 'libnccl.so.2' not in dropin_libraries or 'cpu' not in plugins
  subdir_done()
endif

# Its folder stands for one that holds the real NCCL.
other_nccl = shared_module('nccl', 'other_nccl.c', name_suffix: 'so.2')

nccl_test_settings = {
  'depends': [kreg_cli, dropin_targets, other_nccl, plugin_targets],
  'env': {'KREG_PROGRAM': kreg_cli.full_path(), 'PYTHONDONTWRITEBYTECODE': '1'},
  'workdir': meson.project_source_root(),
  'timeout': 600,
}
nccl_pytest = ['-B', files('../python/main.py')]
test('nccl', python, args: [nccl_pytest, files('test_host.py')], suite: 'cpu', kwargs: nccl_test_settings)
test('nccl-gpu', python, args: [nccl_pytest, files('test_streams.py', 'test_torch.py')], suite: 'gpu',
  is_parallel: false, kwargs: nccl_test_settings)
