# SPDX-License-Identifier: BSD-3-Clause
plv_emu = executable('plv-emu', 'function.c', 'guest.c', 'main.c', 'proxy.c', 'qtest.c', 'report.c',
  dependencies: [internal, jansson],
  install: true,
)
