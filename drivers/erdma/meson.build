# SPDX-License-Identifier: BSD-3-Clause
sources += files('cmdq.c', 'configure.c', 'congestion.c', 'cq.c', 'erdma.c', 'events.c', 'gsi.c',
  'interface.c', 'link.c', 'mr.c', 'poll.c', 'poller.c', 'post.c', 'qp.c', 'ring.c', 'route.c', 'table.c')
