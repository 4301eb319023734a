# SPDX-License-Identifier: BSD-3-Clause
plv_info = executable('plv-info',
  files('checks.c', 'describe.c', 'holders.c', 'main.c', 'process.c', 'prometheus.c', 'report.c',
    'selftest.c', 'watch.c'),
  dependencies: app,
  install: true,
  install_rpath: tool_rpath,
)
