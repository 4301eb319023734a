# SPDX-License-Identifier: BSD-3-Clause
if 'soft' in parts
  subdir('soft')
endif
foreach name : drivers
  if 'soft' not in driver_needs[name]
    subdir(name)
  endif
  keep += 'plv_driver_' + name
endforeach
sources += files('registry.c')
