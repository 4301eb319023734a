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
}
  test('cm-connect-' + name, cm_connect, args: args, suite: 'unit')
  test('cm-sleep-' + name, cm_sleep, args: args[0], suite: ['unit', 'threads'])
  test('cm-cancel-' + name, cm_cancel, args: args[0], suite: ['unit', 'threads'])
endforeach

# For test/vm/test_cm.py.
executable('rping_peer', 'rping_peer.c', dependencies: pollverbs)

test('plv-bench-cm', pytest, args: [pytest_args, files('test_bench_cm.py')], suite: 'apps',
  is_parallel: false)
