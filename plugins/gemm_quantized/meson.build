plugin_specs += {'name': 'gemm_quantized',
                 'sources': files('cost.cpp', 'inputs.cpp', 'output.cpp', 'plan.cpp', 'plugin.cpp', 'tiling.cpp')}
