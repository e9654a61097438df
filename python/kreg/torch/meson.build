sources = ['__init__.py', '_aten.py', '_autograd.py', '_backend.py', '_convolutions.py', '_eager.py', '_fallback.py',
           '_flops.py', '_grouped.py', '_layers.py', '_operator.py', '_precision.py', '_products.py', '_runner.py',
           '_scaled.py', '_usage.py', '_quantized.py', '_quantized_layers.py']
foreach source : sources
  python_targets += fs.copyfile(source)
endforeach
if install_python
  target_python.install_sources(sources, subdir: 'kreg/torch', install_tag: 'python')
endif

subdir('_compiler')
