conv_lowering_sources = files('lowering/geometry.cpp', 'lowering/inputs.cpp', 'lowering/lowering.cpp',
  'lowering/outputs.cpp', 'lowering/parts.cpp', 'lowering/wgrad.cpp', 'patch/layout.cpp', 'pieces/cut.cpp',
  'portable/units.cpp')
plugin_specs += {
  'name': 'conv',
  'sources': conv_lowering_sources + files('direct/direct.cpp', 'grouped/grouped.cpp', 'narrow/narrow.cpp',
    'overlap_add/overlap_add.cpp', 'patch/patch.cpp', 'pieces/pieces.cpp', 'plan/plan.cpp',
    'planes/planes.cpp', 'plugin.cpp', 'pointwise/pointwise.cpp', 'portable/portable.cpp', 'routes/lowered.cpp',
    'stem/stem.cpp', 'wgmma/product.cpp', 'wgmma/wgmma.cpp'),
}
