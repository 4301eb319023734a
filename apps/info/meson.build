# SPDX-License-Identifier: BSD-3-Clause
plv_info = executable('plv-info', files('describe.c', 'main.c'),
  dependencies: app,
  install: true,
)
