# Each folder appends to plugin_specs, and each entry becomes a library and a manifest, together with its rows in
# configs/plugins/<name>.toml:
#   name, sources     required
#   needs_cuda        default true
#   dependencies      the plugin is left out if one is not found
#   cpp_args, install_rpath
plugin_specs = []

subdir('common')
foreach folder : ['reference', 'cpu', 'gemm_simt', 'gemm_tensorop', 'gemm_quantized', 'conv', 'dwconv',
                  'collectives', 'vendor/cublas', 'vendor/cudnn', 'vendor/nccl']
  subdir(folder)
endforeach

# ---- Which plugins ----

requested = get_option('plugins')
known_names = []
plugins = {}
plugin_configs = {}
foreach spec : plugin_specs
  name = spec['name']
  known_names += name
  lacks = ''
  foreach dep : [] + spec.get('dependencies', [])
    if not dep.found()
      lacks = 'a library that was not found'
    endif
  endforeach
  if spec.get('needs_cuda', true) and not have_cuda
    lacks = 'the CUDA Toolkit'
  endif

  if lacks != '' and name in requested
    error(f'plugins: @name@ needs @lacks@')
  elif lacks != ''
    summary(name, f'not built: needs @lacks@', section: 'Plugins')
  elif name in requested or requested.length() == 0
    plugins += {name: spec}
    plugin_configs += {name: meson.project_source_root() / 'configs/plugins' / name + '.toml'}
  endif
endforeach
foreach name : requested
  if name not in known_names
    error('plugins: there is no "@0@"; the plugins are @1@'.format(name, ', '.join(known_names)))
  endif
endforeach

# ---- Which kernels ----

selection_args = [
  '--folder=' + meson.current_build_dir(),
  '--cpu-family=' + host_machine.cpu_family(),
  '--kernels=' + ','.join(get_option('kernels')),
  '--exclude-kernels=' + ','.join(get_option('exclude_kernels')),
  get_option('ptx') ? [] : '--no-ptx',
]
shared_inputs = gen_files + files('../core/include/kreg/plugin.h')
if get_option('kernel_set') != ''
  kernel_set = meson.global_source_root() / get_option('kernel_set')
  selection_args += '--kernel-set=' + kernel_set
  shared_inputs += kernel_set
endif

configure_args = ['--archs=' + ','.join(get_option('gpu_archs')), '--build-root=' + meson.global_build_root()]
if have_cuda
  configure_args += '--nvcc=' + nvcc.full_path()
endif
foreach name, config : plugin_configs
  configure_args += config
endforeach
configured = run_command(gen, 'configure', selection_args, configure_args, check: false)
if configured.returncode() != 0
  error(configured.stderr().strip())
endif

records = {}  # by '<kind> <plugin>'
foreach line : configured.stdout().strip().split('\n')
  fields = line.split('\t')
  key = ' '.join(fields[0], fields[1]).strip()
  records += {key: records.get(key, []) + fields[2]}
endforeach
foreach text : records.get('warning', [])
  warning(text)
endforeach
gpu_archs = records['archs'][0]
summary('GPU architectures', gpu_archs)
custom_target(output: 'cuda_archs.confirmed', build_by_default: true,
  command: [gen, 'confirm', '--build-root=' + meson.global_build_root(), '--configured=' + records['cuda_archs'][0],
            '@OUTPUT@'],
  depend_files: meson.global_build_root() / 'meson-private/cmd_line.txt',
)

# ---- The targets ----

plugin_install_dir = get_option('libdir') / 'kreg'
exports = meson.current_source_dir() / 'exports.map'
plugin_targets = []
plugin_archives = {}  # each with the fatbins in it
foreach name, spec : plugins
  summary(name, records[f'summary @name@'] + records.get(f'chosen @name@', []), section: 'Plugins')

  inputs = shared_inputs + records[f'input @name@']
  foreach input : inputs
    fs.read(input)  # so that an edit configures again: it may add or remove a shard
  endforeach

  shards = records.get(f'shard @name@', [])
  outputs = [f'@name@.toml', f'@name@.table.cpp']
  install_dirs = [plugin_install_dir, false]
  foreach shard : shards
    outputs += shard.split()[0] + '.cu'
    install_dirs += false
  endforeach
  host_shards = records.get(f'host_shard @name@', [])
  foreach shard : host_shards
    outputs += shard.split()[0] + '.cpp'
    install_dirs += false
  endforeach
  generated = custom_target(f'@name@.rows',
    output: outputs,
    command: [gen, 'expand', selection_args, '--archs=' + gpu_archs, plugin_configs[name]],
    depend_files: inputs,
    install: true, install_dir: install_dirs, install_tag: name,
  )

  fatbins = []
  foreach shard : shards
    stem = shard.split()[0]
    fatbins += custom_target(
      input: generated[2 + fatbins.length()], output: f'@stem@.fatbin', depfile: f'@stem@.d',
      command: [gen, 'fatbin', '--nvcc', nvcc, get_option('werror') ? ['--werror'] : [],
                shard.replace(stem, '').split(), '@INPUT@', '@OUTPUT@'],
      depend_files: gen_compiler_files,
    )
  endforeach
  images = []
  if fatbins.length() > 0
    packed = custom_target(f'@name@.pack', input: fatbins, output: [f'@name@.images.cpp', f'@name@.images'],
      command: [gen, 'embed', '--packer', packer, '@OUTPUT@', '@INPUT@'], depend_files: gen_files)
    images = packed[0]
    plugin_archives += {name: [packed[1], fatbins]}
  endif

  # A library each, for its own flags. They are linked after the plugin's sources, and in this order.
  host_kernels = []
  foreach shard : host_shards
    stem = shard.split()[0]
    host_kernels += static_library(stem, generated[2 + shards.length() + host_kernels.length()],
      dependencies: plugin_headers_dep, gnu_symbol_visibility: 'inlineshidden',
      cpp_args: shard.replace(stem, '').split() + ['-ffp-contract=fast'],
      override_options: ['optimization=' + ('address' in get_option('b_sanitize') ? '1' : '2')])
  endforeach

  library = shared_library(f'kreg_@name@', spec['sources'], generated[1], images,
    dependencies: [plugin_host_dep, spec.get('dependencies', [])],
    cpp_args: spec.get('cpp_args', []), link_whole: host_kernels,
    gnu_symbol_visibility: 'inlineshidden',
    link_args: '-Wl,--version-script=' + exports, link_depends: exports,
    install: true, install_dir: plugin_install_dir, install_rpath: spec.get('install_rpath', ''), install_tag: name,
  )
  plugin_targets += [generated, library]
endforeach
