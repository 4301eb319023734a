# SPDX-License-Identifier: BSD-3-Clause
sources += files('control.c', 'memif.c', 'multicast.c', 'common/neighbour.c', 'open.c', 'port.c',
  'queue.c', 'quirks.c', 'receive.c', 'reset.c', 'send.c', 'watch.c')
subdir('xdp')
