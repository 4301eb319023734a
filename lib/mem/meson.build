# SPDX-License-Identifier: BSD-3-Clause
sources += files('descriptors.c', 'dma.c', 'dma_alloc.c', 'eal.c', 'hooks.c', 'imports.c',
  'interval.c', 'region.c', 'rights.c')
