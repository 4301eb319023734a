# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'admission.c',
  'complete.c',
  'cq.c',
  'dc.c',
  'device.c',
  'halt.c',
  'keys.c',
  'mr.c',
  'orphans.c',
  'poller.c',
  'qp.c',
  'requester.c',
  'responder.c',
  'rnr.c',
  'timer.c',
)
