# SPDX-License-Identifier: BSD-3-Clause
plv_bench = executable('plv-bench',
  files(
    'address.c', 'cm.c', 'connect.c', 'control.c', 'cycles.c', 'distribution.c', 'drive.c',
    'end.c', 'histogram.c', 'main.c', 'options.c', 'peer.c', 'probe.c', 'report.c', 'session.c',
    'traffic.c', 'verify.c',
  ),
  'dpdk' not in parts ? [] : files(
    'shell/commands.c', 'shell/grammar.c', 'shell/shell.c', 'shell/show.c', 'shell/workers.c',
  ),
  c_args: '-fno-plt',
  dependencies: [app, threads],
  install: true,
)
