if python_targets.length() == 0
  test('python', python, args: ['-c', 'print("The Python package is not built"); exit(77)'], suite: 'cpu')
  subdir_done()
endif

pytest_args = ['-B', files('main.py')]
pytest_settings = {
  'depends': [python_targets, plugin_targets],
  'env': {'PYTHONPATH': meson.project_build_root() / 'python', 'PYTHONDONTWRITEBYTECODE': '1'},
  'workdir': meson.project_source_root(),
  'timeout': 600,
}
# Apart, so that a missing framework or data set shows as a skip.
foreach name, modules : {
  'numpy': ['numpy', 'process', 'choice'], 'onnx': ['onnx'],
  'torch': ['torch', 'autograd', 'random', 'communicators', 'enable'], 'compile': ['compile'],
  'experts': ['experts'], 'models': ['models'],
  'importers': ['importers'], 'quantized': ['quantized'],
}
  paths = []
  foreach module : modules
    paths += files(f'test_@module@.py')
  endforeach
  test(f'python-@name@', python, args: [pytest_args, '-m', 'not gpu', paths], suite: 'cpu', kwargs: pytest_settings)
endforeach
test('python-gpu', python, args: [pytest_args, '-m', 'gpu', '--ignore', files('test_onnx.py')],  # which has no GPU case
  suite: 'gpu', is_parallel: false, kwargs: pytest_settings)
test('python-wheel', python, args: [pytest_args, files('test_wheel.py')], suite: 'build', kwargs: pytest_settings)
