# SPDX-License-Identifier: BSD-3-Clause
executable('floor', 'floor.c', dependencies: [app, threads])
executable('caller', 'caller.c', dependencies: [pollverbs, threads])
executable('channel', 'channel.c', dependencies: app)
test('perf-table', pytest,
  args: [pytest_args, files('test_perf_table.py', 'test_perftest_report.py')],
  suite: ['unit', 'unsanitized'])
subdir('erdma')
subdir('uncounted')
