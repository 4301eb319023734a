# SPDX-License-Identifier: BSD-3-Clause
info_adapters = declare_dependency(sources: files('adapters.c'), dependencies: app,
  include_directories: include_directories('.'))
plv_info = executable('plv-info', files('checks.c', 'describe.c', 'main.c', 'selftest.c'),
  dependencies: info_adapters,
  install: true,
  install_rpath: tool_rpath,
)
