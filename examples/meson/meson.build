# A host that takes an installed kreg if pkg-config finds one, and else builds the copy in subprojects/kreg.
project('host', 'c')

kreg = dependency('kreg',
  default_options: ['plugins=reference', 'cuda=disabled', 'python=disabled', 'tools=false'])
executable('host', '../conv.c', dependencies: kreg)
