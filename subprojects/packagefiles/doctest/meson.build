# Replaces doctest's own, under which the header is <doctest.h> and not, as when installed, <doctest/doctest.h>.
project('doctest', 'cpp')
doctest_dep = declare_dependency(include_directories: '.')
