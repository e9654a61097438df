gen = [find_program('env'), 'PYTHONPATH=' + meson.project_source_root(), python, '-B', '-m', 'gen']
gen_compiler_files = files('__init__.py', '__main__.py', 'cache.py', 'files.py', 'nvcc.py')
gen_files = gen_compiler_files + files('archs.py', 'build_folder.py', 'emit.py', 'rows.py', 'selection.py')
