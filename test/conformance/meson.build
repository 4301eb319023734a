# SPDX-License-Identifier: BSD-3-Clause
conformance = executable('conformance',
  'harness/completions.c',
  'harness/data.c',
  'harness/end.c',
  'harness/links.c',
  'harness/main.c',
  'harness/objects.c',
  'harness/peer.c',
  'harness/verdict.c',
  'test_device.c',
  'test_connect.c',
  'test_transfer.c',
  'test_atomics.c',
  'test_order.c',
  'test_queues.c',
  'test_memory.c',
  'test_fast_reg.c',
  'test_protection.c',
  'test_states.c',
  'test_flush.c',
  'test_unreliable.c',
  'test_srq.c',
  'test_pollers.c',
  dependencies: [pollverbs, cmocka, threads],
  override_options: ['optimization=1'],
)

# Name, further suites, arguments.
conformance_runs = [
  ['shm', ['memory'], ['shm']],
  ['shm-malloc', [], ['--malloc', 'shm']],
  ['shm-shared', [], ['--shared', 'shm']],
  ['shm-thread-safe', ['threads'], ['--thread-safe', 'shm']],
  ['shm-core', ['threads'], ['--poller', 'core', 'shm']],
  ['shm-external', ['threads'], ['--poller', 'external', '--malloc', 'shm']],
  ['shm-assisted', ['threads'], ['--poller', 'assisted', '--malloc', 'shm']],
  ['udp', [], ['udp']],
  ['udp-loss', [], ['--lossy', 'udp,loss=5']],
  ['udp-faults-core', ['threads'],
    ['--lossy', '--poller', 'core', 'udp,loss=2,duplicate=3,reorder=3,corrupt=1']],
  ['emu-iwarp', ['memory'], ['--shared', 'emu,personality=iwarp']],
  ['emu-roce', [], ['--shared', '--malloc', 'emu,personality=roce']],
  ['emu-old-firmware', [], ['--shared', '--malloc', 'emu,atomics=off,mtt_va=off,extend_db=off']],
]
foreach run : conformance_runs
  test('conformance-' + run[0], conformance, args: run[2], suite: ['conformance'] + run[1],
    is_parallel: false)
endforeach
