# SPDX-License-Identifier: BSD-3-Clause
# So that the tools find the library under any prefix.
tool_rpath = get_option('prefix') == '/usr' ? '' : '$ORIGIN/..' / get_option('libdir')

subdir('common')
subdir('bench')
subdir('info')
subdir('setup')
plv_emu = disabler()
if 'emu' in drivers
  subdir('emu')
endif
subdir('examples')
subdir('run')
