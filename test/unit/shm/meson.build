# SPDX-License-Identifier: BSD-3-Clause
foreach name : ['direct', 'peers', 'process', 'sleep', 'sequence', 'guards', 'isolation', 'groups', 'turns',
                'round_trips', 'private']
  test('shm-' + name,
    executable('test_shm_' + name, 'test_@0@.c'.format(name), 'ends.c', dependencies: [internal, cmocka]),
    suite: name in ['direct', 'peers'] ? ['unit', 'memory'] : ['unit'], is_parallel: false)
endforeach
