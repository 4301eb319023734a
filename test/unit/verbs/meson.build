# SPDX-License-Identifier: BSD-3-Clause
test('verbs-crowding',
  executable('test_verbs_crowding', 'test_crowding.c', '../shm/ends.c',
    dependencies: [internal, cmocka, threads]),
  suite: 'unit', is_parallel: false)

test('verbs-lock', executable('test_verbs_lock', 'test_lock.c', dependencies: [internal, cmocka]),
  suite: ['unit', 'threads'])

test('verbs-devargs',
  executable('test_verbs_devargs', 'test_devargs.c', dependencies: [internal, cmocka]),
  suite: 'unit')
