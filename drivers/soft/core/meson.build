# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'admission.c',
  'claims.c',
  'cq.c',
  'dc.c',
  'device.c',
  'keys.c',
  'mr.c',
  'orphans.c',
  'poller.c',
  'post.c',
  'qp.c',
  'requester.c',
  'responder.c',
  'timer.c',
)
