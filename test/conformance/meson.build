# SPDX-License-Identifier: BSD-3-Clause
cases = static_library('cases',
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
  'test_windows.c',
  'test_on_demand.c',
  'test_queue_options.c',
  'test_protection.c',
  'test_states.c',
  'test_flush.c',
  'test_unreliable.c',
  'test_multicast.c',
  'test_srq.c',
  'test_dc.c',
  'test_dc_streams.c',
  'test_general_error.c',
  'test_pollers.c',
  'test_tid.c',
  'test_counters.c',
  'test_explain.c',
  include_directories: public_include,
  dependencies: cmocka,
  override_options: ['optimization=1'],
)
conformance = executable('conformance', link_whole: cases,
  dependencies: [pollverbs, cmocka, threads])

# Name, further suites, arguments. An iWARP QP has no timeout of its own, so the model gets one.
conformance_runs = [
  ['shm', ['memory', 'minimal'], ['shm']],
  ['shm-malloc', [], ['--malloc', 'shm']],
  ['shm-shared', [], ['--shared', 'shm']],
  ['shm-thread-safe', ['threads'], ['--thread-safe', 'shm']],
  ['shm-core', ['threads'], ['--poller', 'core', 'shm']],
  ['shm-external', ['threads'], ['--poller', 'external', '--malloc', 'shm']],
  ['shm-assisted', ['threads'], ['--poller', 'assisted', '--malloc', 'shm']],
  ['shm-no-thread', [], ['--no-thread', 'shm']],
  ['udp', ['minimal'], ['udp']],
  ['udp-one-address', ['threads'], ['udp,ip=127.0.79.1']],
  ['udp-no-thread', [], ['--no-thread', 'udp']],
  ['udp-loss', ['minimal'], ['--lossy', 'udp,loss=5']],
  ['udp-faults-core', ['threads'],
    ['--lossy', '--poller', 'core', 'udp,loss=2,duplicate=3,reorder=3,corrupt=1']],
  ['emu-iwarp', ['memory'], ['--shared', 'emu,personality=iwarp,timeout=14']],
  ['emu-roce', [], ['--shared', '--malloc', 'emu,personality=roce,timeout=14']],
  ['emu-old-firmware', [], ['--shared', '--malloc', 'emu,timeout=14,atomics=off,mtt_va=off,extend_db=off']],
  ['emu-mlx5', ['threads'], ['--shared', '--thread-safe', 'emu,model=mlx5']],
  ['emu-mlx5-malloc', [], ['--malloc', 'emu,model=mlx5']],
]
foreach run : conformance_runs
  if run[0].split('-')[0] in drivers
    test('conformance-' + run[0], conformance, args: run[2], suite: ['conformance'] + run[1],
      is_parallel: false)
  endif
endforeach
if not has_all_drivers
  subdir_done()
endif

# Every request takes the general path, which must give the same answers.
without_fast_paths = static_library('without_fast_paths', sources,
  c_args: '-DPLV_FAST_PATHS=0',
  include_directories: [public_include, private_include],
  dependencies: libraries,
  override_options: ['optimization=1', 'debug=false'],
  build_by_default: false,
)
conformance_general = executable('conformance-general', link_whole: [cases, without_fast_paths],
  dependencies: [libraries, cmocka], build_by_default: false)
foreach name, arguments : {
  'shm': ['shm'],
  'shm-core': ['--poller', 'core', '--malloc', 'shm'],
  'udp': ['udp'],
  'udp-loss': ['--lossy', 'udp,loss=5'],
  'emu': ['--shared', 'emu,personality=roce,timeout=14'],
  'emu-mlx5': ['emu,model=mlx5'],
}
  test('conformance-general-' + name, conformance_general, args: arguments,
    suite: ['conformance', 'long'], is_parallel: false)
endforeach
