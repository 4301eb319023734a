# SPDX-License-Identifier: BSD-3-Clause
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
