# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'connection.c', 'hub.c', 'inbound.c', 'memory.c', 'outbound.c', 'poll.c', 'send.c', 'wire.c',
)
