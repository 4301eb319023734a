# SPDX-License-Identifier: BSD-3-Clause
sources += files('address.c', 'errors.c', 'group.c', 'link.c', 'local.c', 'multicast.c',
  'neighbour.c', 'queue.c', 'service.c', 'socket.c', 'source.c', 'steer.c')
