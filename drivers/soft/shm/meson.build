# SPDX-License-Identifier: BSD-3-Clause
sources += files(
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
  'recovery.c',
  'requester.c',
  'responder.c',
  'share.c',
  'stream.c',
)
