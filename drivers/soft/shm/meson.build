# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'datagram.c',
  'dc.c',
  'device.c',
  'directory.c',
  'doorbell.c',
  'housekeeping.c',
  'link.c',
  'liveness.c',
  'peer.c',
  'poller.c',
  'process.c',
  'recovery.c',
  'requester.c',
  'responder.c',
  'share.c',
  'stream.c',
)
