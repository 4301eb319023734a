# SPDX-License-Identifier: BSD-3-Clause
foreach name : ['base', 'dpdk', 'mem', 'mtt', 'pci', 'verbs']
  if name in parts or name in ['base', 'mem', 'verbs']
    subdir(name)
  endif
endforeach
