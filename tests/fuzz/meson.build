fuzz_targets_dep = declare_dependency(
  link_with: static_library('fuzz_targets', 'targets.cpp', dependencies: kreg_headers_dep,
    override_options: ['optimization=0']),
  dependencies: kreg_dep,
)

test_suites += {'name': 'fuzz', 'sources': files('replay_test.cpp'), 'dependencies': fuzz_targets_dep}

# Built by scripts/fuzz.
if cpp.get_id() == 'clang'
  executable('kreg-fuzz', 'main.cpp', dependencies: fuzz_targets_dep, link_args: '-fsanitize=fuzzer',
    build_by_default: false)
endif
