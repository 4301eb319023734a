# SPDX-License-Identifier: BSD-3-Clause
# The static library that is installed: one object, in which only the API's symbols are global.
# Otherwise internal names would collide with the program's.
merged = custom_target(input: internal_lib, output: 'merged.o',
  command: [cc.cmd_array(), '-r', '-nostdlib', '-Wl,--whole-archive', '@INPUT@', '-o', '@OUTPUT@'])
localized = custom_target(input: merged, output: 'pollverbs.o',
  command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'])
custom_target(input: localized, output: 'libpollverbs.a',
  command: [find_program('ar'), 'rcsD', '@OUTPUT@', '@INPUT@'],
  install: true, install_dir: get_option('libdir'))
