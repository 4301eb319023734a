# SPDX-License-Identifier: BSD-3-Clause
plv_run = executable('plv-run', 'main.c',
  c_args: '-DINSTALLED_DIR="@0@"'.format('..' / compat_dir),
  dependencies: app,
  install: true,
  install_rpath: tool_rpath,
)
