# SPDX-License-Identifier: BSD-3-Clause
sources += files('adapter.c', 'address.c', 'command.c', 'complete.c', 'config.c', 'cq.c',
  'doorbell.c', 'events.c', 'flow.c', 'qp.c', 'region.c', 'send.c', 'state.c')
