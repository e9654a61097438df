# The package is assembled in the build folder, where PYTHONPATH=<build>/python finds it. It is installed only on
# request, as by a wheel's build, since that writes into a Python.
python_targets = []
install_python = get_option('python').enabled()

target_python = import('python').find_installation(pure: false, required: get_option('python'))
if not target_python.found()
  subdir_done()
endif
python_include = '-isystem' + target_python.get_path('include')
if not cpp.has_header('Python.h', args: python_include, required: get_option('python'))
  subdir_done()
endif
python_headers_dep = declare_dependency(compile_args: python_include)

package_dir = target_python.get_install_dir(subdir: 'kreg')
package_rpath = '$ORIGIN' / run_command(
  python, '-c', 'import os, sys; print(os.path.relpath(*sys.argv[1:]), end="")',
  get_option('prefix') / get_option('libdir'), get_option('prefix') / package_dir,
  check: true,
).stdout()

native_sources = files('native/communicators.cpp', 'native/dlpack.cpp', 'native/gil.c', 'native/module.cpp',
                       'native/plans.cpp', 'native/weights.cpp')
native_exports = meson.current_source_dir() / 'native/exports.map'

subdir('kreg')
subdir('kreg.dist-info')
