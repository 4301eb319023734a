# SPDX-License-Identifier: BSD-3-Clause
sources += files('dma.c', 'hooks.c', 'imports.c', 'interval.c', 'region.c', 'mappings.c',
  'pin.c', 'rights.c')
