# SPDX-License-Identifier: BSD-3-Clause
sources += files('address.c', 'command.c', 'complete.c', 'config.c', 'doorbell.c', 'embedded.c',
  'events.c', 'memory.c', 'model.c', 'qp.c', 'region.c', 'send.c', 'state.c')
