# A host that takes an installed kreg if pkg-config finds one, and else builds the copy in subprojects/kreg.
project('host', 'c')

kreg = dependency('kreg', default_options: ['plugins=reference', 'cuda=disabled', 'tests=disabled', 'python=disabled'])
executable('host', '../conv.c', dependencies: kreg)
