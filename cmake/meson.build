# Filled in here, so that building kreg needs no CMake.
foreach name : ['kregConfig', 'kregConfigVersion']
  configure_file(input: f'@name@.cmake.in', output: f'@name@.cmake',
    configuration: {
      'includedir_from_libdir': relative_paths['includedir from libdir'],
      'soname': fs.name(kreg_lib.full_path()),
      'version': meson.project_version(),
    },
    install_dir: get_option('libdir') / 'cmake/kreg', install_tag: 'devel',
  )
endforeach
