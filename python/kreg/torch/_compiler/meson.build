sources = ['__init__.py', 'activations.py', 'epilogue.py', 'excitation.py', 'gates.py', 'narrowing.py', 'nodes.py',
           'operators.py', 'projections.py', 'rewrite.py', 'strides.py', 'weights.py']
foreach source : sources
  python_targets += fs.copyfile(source)
endforeach
if install_python
  target_python.install_sources(sources, subdir: 'kreg/torch/_compiler', install_tag: 'python')
endif
