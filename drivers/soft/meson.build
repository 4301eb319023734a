# SPDX-License-Identifier: BSD-3-Clause
subdir('core')
foreach name : ['shm', 'roce']
  if name in parts
    subdir(name)
  endif
endforeach
