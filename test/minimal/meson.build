# SPDX-License-Identifier: BSD-3-Clause
test('minimal', pytest, args: [pytest_args, files('test_minimal.py')], suite: 'minimal')
test('left-out', executable('test_left_out', 'test_left_out.c', dependencies: [pollverbs, cmocka]),
  suite: 'minimal')
