# So that `kreg calibrate` needs neither Python nor a file beside it.
random_problems = custom_target(output: 'random_problems.inc', capture: true,
  input: '../../scripts/random_workload.py',
  command: [python, '-B', '@INPUT@', '--mixed', '--literals', '--seed=1', '--count=2400'])

costs_dep = declare_dependency(
  link_with: static_library('costs', 'fit.cpp', 'models.cpp', 'problems.cpp', 'times.cpp', random_problems,
    dependencies: [harness_dep, core_documents_dep],
    override_options: ['optimization=1'],
  ),
)
