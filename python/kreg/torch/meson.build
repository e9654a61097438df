sources = ['__init__.py', '_autograd.py', '_convolutions.py', '_flops.py', '_layers.py', '_operator.py',
           '_precision.py', '_products.py', '_runner.py']
foreach source : sources
  python_targets += fs.copyfile(source)
endforeach
if install_python
  target_python.install_sources(sources, subdir: 'kreg/torch', install_tag: 'python')
endif
