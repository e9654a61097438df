sources = ['__init__.py', '__main__.py', '_call.py', '_choice.py', '_communicator.py', '_conv.py', '_frameworks.py',
           '_host.py', '_matmul.py', '_native.pyi', '_operands.py', '_quantized.py', '_view.py', '_weights.py',
           'py.typed']
foreach source : sources
  python_targets += fs.copyfile(source)
endforeach

# A module with a run path would load the system's C++ runtime, ahead of a newer one that the interpreter brings and
# that PyTorch needs, as in Conda. The core has no run path, so it takes the interpreter's.
own_runtime = cpp.get_supported_link_arguments('-static-libstdc++', '-static-libgcc')

# Not extension_module, which knows the stable ABI only since Meson 1.3.
stable_abi = '-DPy_LIMITED_API=0x030A0000'
python_targets += shared_module('_native', native_sources,
  name_prefix: '', name_suffix: 'abi3.so',
  dependencies: [kreg_dep, python_headers_dep],
  c_args: [stable_abi, '-fno-exceptions'],  # so that the cleanup handler in gil.c needs no unwinding
  cpp_args: stable_abi,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: ['-Wl,--version-script=' + native_exports, own_runtime], link_depends: native_exports,
  install: install_python, install_dir: package_dir, install_rpath: package_rpath, install_tag: 'python',
)

# `kreg.tune` runs this copy. So does a wheel's `kreg`, since its scripts do not know where its libraries will lie.
python_targets += executable('kreg-cli',
  objects: kreg_cli.extract_all_objects(recursive: false),
  dependencies: cli_deps,
  link_args: '-s',
  install: install_python, install_dir: package_dir, install_rpath: package_rpath, install_tag: 'python',
)

if install_python
  target_python.install_sources(sources, subdir: 'kreg', install_tag: 'python')
endif

subdir('torch')
