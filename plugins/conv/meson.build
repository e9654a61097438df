conv_lowering_sources = files('lowering/geometry.cpp', 'lowering/inputs.cpp', 'lowering/lowering.cpp',
  'patch/layout.cpp', 'portable/units.cpp')
plugin_specs += {
  'name': 'conv',
  'sources': conv_lowering_sources + files('overlap_add/overlap_add.cpp', 'patch/patch.cpp', 'plan/plan.cpp',
    'plugin.cpp', 'portable/portable.cpp', 'stem/stem.cpp', 'wgmma/product.cpp', 'wgmma/wgmma.cpp'),
}
