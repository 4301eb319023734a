# SPDX-License-Identifier: BSD-3-Clause
# The programs of test/perf/erdma use the rig and the trap too.
erdma_rig = declare_dependency(sources: files('rig.c'), dependencies: cmocka,
  include_directories: include_directories('.'))
erdma_trap = files('trap.c')

foreach name : ['device', 'interface', 'iwarp', 'numbers', 'queues', 'refusals', 'regions',
  'threads']
  test('erdma-' + name,
    executable('test_erdma_' + name, 'test_' + name + '.c', 'model.c', erdma_trap,
      dependencies: [internal, erdma_rig],
      link_args: name in ['iwarp', 'refusals'] ? ['-Wl,--wrap=erdma_command'] : []),
    suite: name == 'threads' ? ['unit', 'threads'] : 'unit',
    is_parallel: false,
  )
endforeach
test('erdma-selftest', pytest, args: [pytest_args, files('test_selftest.py')], suite: 'apps',
  is_parallel: false)
