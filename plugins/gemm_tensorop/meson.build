plugin_specs += {
  'name': 'gemm_tensorop',
  'sources': files('narrow.cpp', 'plugin.cpp', 'unstaged.cpp', 'wgmma.cpp',
    'grouped/grouped.cpp', 'grouped/product.cpp', 'grouped/wgmma.cpp'),
}
