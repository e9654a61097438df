plugin_specs += {
  'name': 'dwconv',
  'sources': files(
    'general/plan.cpp',
    'host/geometry.cpp',
    'host/route.cpp',
    'planes/cost.cpp',
    'planes/design.cpp',
    'planes/plan.cpp',
    'plugin.cpp',
    'sliding/plan.cpp',
  ),
}
