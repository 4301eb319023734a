# SPDX-License-Identifier: BSD-3-Clause
sources += files('dma.c', 'dma_alloc.c', 'hooks.c', 'imports.c', 'interval.c', 'region.c',
  'rights.c')
