# SPDX-License-Identifier: BSD-3-Clause
plv_info = executable('plv-info', files('checks.c', 'describe.c', 'main.c', 'selftest.c'),
  dependencies: app,
  install: true,
  install_rpath: tool_rpath,
)
