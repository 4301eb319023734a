# SPDX-License-Identifier: BSD-3-Clause
subdir('common')
subdir('bench')
subdir('info')
subdir('setup')
subdir('emu')
subdir('examples')
subdir('run')
