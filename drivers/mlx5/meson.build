# SPDX-License-Identifier: BSD-3-Clause
sources += files('cmdq.c', 'events.c', 'mr.c', 'open.c', 'pages.c', 'port.c', 'qp.c', 'queues.c',
  'ring.c', 'slot.c', 'start.c', 'state.c')
