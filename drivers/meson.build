# SPDX-License-Identifier: BSD-3-Clause
foreach part, folder : {'soft': 'soft/core', 'roce': 'soft/roce', 'card': 'card',
    'connectx': 'mlx5/queues'}
  if part in parts
    subdir(folder)
  endif
endforeach
# A driver's folder is inside that of the part which it stands on.
foreach name : drivers
  needs = driver_needs[name]
  home = 'soft' in needs ? 'soft' : '.'
  subdir(('roce' in needs ? 'soft/roce' : home) / name)
  keep += 'plv_driver_' + name
endforeach
sources += files('registry.c')
