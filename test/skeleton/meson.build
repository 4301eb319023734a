# SPDX-License-Identifier: BSD-3-Clause
test('skeleton',
  executable('test_skeleton', 'skeleton.c', 'test_skeleton.c', dependencies: [internal, cmocka]),
  suite: ['unit', 'minimal'])
