# SPDX-License-Identifier: BSD-3-Clause
subdir('base')
subdir('dpdk')
subdir('mem')
subdir('mtt')
subdir('pci')
subdir('verbs')
