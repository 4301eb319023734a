# SPDX-License-Identifier: BSD-3-Clause
plv_bench = executable('plv-bench',
  files(
    'cm.c', 'connect.c', 'control.c', 'cycles.c', 'distribution.c', 'drive.c', 'end.c',
    'histogram.c', 'main.c', 'options.c', 'report.c', 'session.c', 'traffic.c', 'verify.c',
  ),
  c_args: '-fno-plt',
  dependencies: app,
  install: true,
)
