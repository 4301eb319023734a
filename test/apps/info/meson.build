# SPDX-License-Identifier: BSD-3-Clause
executable('inspected', 'inspected.c', dependencies: pollverbs)
test('plv-info-processes', pytest, args: [pytest_args, files('test_processes.py')],
  suite: 'apps', is_parallel: false)
test('plv-info-programs', pytest, args: [pytest_args, files('test_programs.py')],
  suite: ['apps', 'unsanitized'], is_parallel: false)
