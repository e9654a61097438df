harness_deps = [kreg_dep, threads_dep, dl_dep]
harness_dep = declare_dependency(
  link_with: static_library('harness',
    'harness/buffer.cpp',
    'harness/checker.cpp',
    'harness/collectives/ensemble.cpp',
    'harness/collectives/oracle.cpp',
    'harness/collectives/participant.cpp',
    'harness/compare.cpp',
    'harness/conformance.cpp',
    'harness/contender.cpp',
    'harness/cuda_driver.cpp',
    'harness/cuda_machine.cpp',
    'harness/distribution.cpp',
    'harness/edge_cases.cpp',
    'harness/latency.cpp',
    'harness/machine.cpp',
    'harness/non_finite.cpp',
    'harness/numbers.cpp',
    'harness/parallel.cpp',
    'harness/pointer_arrays.cpp',
    'harness/rare_keys.cpp',
    'harness/recipe.cpp',
    'harness/rig.cpp',
    'harness/rotation.cpp',
    'harness/routing.cpp',
    'harness/stage.cpp',
    'harness/stragglers.cpp',
    'harness/tensor.cpp',
    'harness/timer.cpp',
    'harness/watchdog.cpp',
    'harness/words.cpp',
    dependencies: harness_deps,
    override_options: ['optimization=2'],  # it passes over gigabytes, in debug builds too
  ),
  include_directories: '.',
  dependencies: harness_deps,
)

subdir('costs')

cli_deps = [harness_dep, costs_dep, core_documents_dep, cli11_dep, json_dep]
kreg_cli = executable('kreg',
  'cli/any_shape.cpp',
  'cli/calibrate.cpp',
  'cli/calibration_report.cpp',
  'cli/check.cpp',
  'cli/collectives.cpp',
  'cli/device_lock.cpp',
  'cli/doctor.cpp',
  'cli/dropins.cpp',
  'cli/elf_file.cpp',
  'cli/exec.cpp',
  'cli/inspect.cpp',
  'cli/kernel_set.cpp',
  'cli/latency.cpp',
  'cli/main.cpp',
  'cli/output.cpp',
  'cli/report.cpp',
  'cli/run.cpp',
  'cli/selection.cpp',
  'cli/supervisor.cpp',
  'cli/trim.cpp',
  'cli/tune.cpp',
  'cli/workbench.cpp',
  dependencies: cli_deps,
  override_options: ['optimization=0'],  # it only parses and prints, and CLI11 is slow to optimise
  install: true, install_rpath: program_rpath, install_tag: 'runtime',
)

foreach folder : ['sets', 'workloads']
  install_subdir('../configs' / folder, install_dir: get_option('datadir') / 'kreg', install_tag: 'runtime')
endforeach
