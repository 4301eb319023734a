# SPDX-License-Identifier: BSD-3-Clause
subdir('bench')
subdir('info')
subdir('setup')
subdir('examples')
