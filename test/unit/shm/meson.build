# SPDX-License-Identifier: BSD-3-Clause
foreach name : ['direct', 'peers']
  test('shm-' + name,
    executable('test_shm_' + name, 'test_@0@.c'.format(name), 'ends.c', dependencies: [internal, cmocka]),
    suite: ['unit', 'memory'], is_parallel: false)
endforeach
test('shm-sleep',
  executable('test_shm_sleep', 'test_sleep.c', 'ends.c', dependencies: [internal, cmocka]),
  suite: ['unit'], is_parallel: false)
