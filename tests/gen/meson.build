foreach name : ['rows', 'selection', 'cache', 'nvcc']
  test(f'gen-@name@', python, args: [unittest_args, f'tests.gen.test_@name@'], suite: 'build', timeout: 300,
    env: {'NVCC': have_cuda ? nvcc.full_path() : ''})
endforeach
