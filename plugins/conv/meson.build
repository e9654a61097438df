plugin_specs += {'name': 'conv', 'sources': files('plugin.cpp')}
