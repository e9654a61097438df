gen = [find_program('env'), 'PYTHONPATH=' + meson.project_source_root(), python, '-B', '-m', 'gen']
gen_compiler_files = files('__init__.py', '__main__.py', 'cache.py', 'files.py', 'nvcc.py')
gen_files = gen_compiler_files + files('archive.py', 'archs.py', 'build_folder.py', 'emit.py', 'rows.py', 'selection.py')

if have_cuda
  packer = executable('kreg-pack', 'pack/bases.cpp', 'pack/fatbin.cpp', 'pack/main.cpp',
    include_directories: '../plugins', dependencies: native_zstd_dep, native: true,
    override_options: ['cpp_std=c++20', 'optimization=2', 'b_sanitize=none'])
endif
