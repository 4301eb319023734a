# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'acks.c',
  'bells.c',
  'datagram.c',
  'dc.c',
  'device.c',
  'directory.c',
  'housekeeping.c',
  'link.c',
  'peer.c',
  'poller.c',
  'presence.c',
  'process.c',
  'send.c',
  'serve.c',
  'share.c',
  'stream.c',
)
