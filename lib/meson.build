# SPDX-License-Identifier: BSD-3-Clause
subdir('base')
subdir('mem')
subdir('mtt')
subdir('pci')
subdir('verbs')
subdir('cm')
subdir('telemetry')
