# SPDX-License-Identifier: BSD-3-Clause
cm_node = declare_dependency(dependencies: [internal, cmocka],
  link_with: static_library('cm_node', 'node.c', dependencies: [internal, cmocka]))

test('cm-wire', executable('test_cm_wire', 'test_wire.c', dependencies: [internal, cmocka]),
  suite: 'unit')
test('cm-peer', executable('test_cm_peer', 'test_peer.c', dependencies: cm_node), suite: 'unit')

cm_connect = executable('test_cm_connect', 'test_connect.c', dependencies: cm_node)
cm_sleep = executable('test_cm_sleep', 'test_sleep.c', dependencies: cm_node)
cm_cancel = executable('test_cm_cancel', 'test_cancel.c', dependencies: cm_node)
foreach name, args : {
  'shm': ['shm', '*_mtus_*'],
  'udp': ['udp'],
  'udp-lossy': ['udp,loss=15,duplicate=20,reorder=10'],
  'emu': ['emu,personality=roce', '*_uc_qps_*'],
  'emu-mlx5': ['emu,model=mlx5'],
}
  test('cm-connect-' + name, cm_connect, args: args, suite: 'unit')
  test('cm-sleep-' + name, cm_sleep, args: args[0], suite: ['unit', 'threads'])
  test('cm-cancel-' + name, cm_cancel, args: args[0], suite: ['unit', 'threads'])
endforeach

# Under iWARP the CM binds the host's UDP port, so each test has addresses of its own.
iwarp = 'emu,personality=iwarp,ip=127.21.@0@.'
test('cm-connect-emu-iwarp', cm_connect, args: [iwarp.format(1), '*_uc_qps_*'], suite: 'unit')
test('cm-sleep-emu-iwarp', cm_sleep, args: iwarp.format(2), suite: ['unit', 'threads'])
test('cm-cancel-emu-iwarp', cm_cancel, args: iwarp.format(3), suite: ['unit', 'threads'])
test('cm-localhost', executable('test_cm_localhost', 'test_localhost.c', dependencies: cm_node),
  suite: 'unit')
test('cm-stand-in', executable('test_cm_stand_in', 'test_stand_in.c', dependencies: cm_node),
  suite: 'unit')

# For test/vm/test_cm.py.
executable('rping_peer', 'rping_peer.c', dependencies: pollverbs)

test('plv-bench-cm', pytest, args: [pytest_args, files('test_bench_cm.py')], suite: 'apps',
  is_parallel: false)
