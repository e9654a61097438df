foreach name : ['rows', 'selection', 'cache', 'nvcc', 'layering']
  test(f'gen-@name@', python, args: [unittest_args, f'tests.gen.test_@name@'], suite: 'build', timeout: 300,
    env: {'NVCC': have_cuda ? nvcc.full_path() : ''})
endforeach
if have_cuda
  test('gen-archive', python, args: [unittest_args, 'tests.gen.test_archive'], suite: 'build',
    env: {'PACKER': packer.full_path()}, depends: packer)
endif
