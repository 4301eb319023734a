# SPDX-License-Identifier: BSD-3-Clause
subdir('support')
subdir('conformance')
subdir('channel')
subdir('skeleton')
subdir('systems')
if drivers == ['shm', 'udp']
  subdir('minimal')
endif
# The rest need every device, whole.
if not has_all_drivers or get_option('roce_extensions').length() < 2
  subdir_done()
endif
subdir('unit')
subdir('sim')
subdir('perf')
subdir('vm')
subdir('apps')
subdir('compat')
subdir('defaults')
subdir('scale')
subdir('isolation')
subdir('network')
subdir('fuzz')
subdir('release')
