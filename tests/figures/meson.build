test('figures', python, args: [unittest_args, 'tests.figures.test_figures'], suite: 'cpu', timeout: 120)
