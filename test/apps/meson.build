# SPDX-License-Identifier: BSD-3-Clause
subdir('bench')
subdir('setup')
subdir('examples')
