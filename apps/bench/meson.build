# SPDX-License-Identifier: BSD-3-Clause
plv_bench = executable('plv-bench',
  files(
    'main.c',
    'core/address.c', 'core/cm.c', 'core/connect.c', 'core/control.c', 'core/cycles.c',
    'core/distribution.c', 'core/drive.c', 'core/end.c', 'core/histogram.c', 'core/options.c',
    'core/peer.c', 'core/probe.c', 'core/report.c', 'core/rounds.c', 'core/traffic.c',
    'core/verify.c',
  ),
  'dpdk' not in parts ? [] : files(
    'shell/commands.c', 'shell/grammar.c', 'shell/main.c', 'shell/settings.c', 'shell/show.c',
    'shell/workers.c',
  ),
  c_args: '-fno-plt',
  dependencies: [app, threads],
  install: true,
  install_rpath: tool_rpath,
)
