# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'blocking.c',
  'calls.c',
  'cm.c',
  'connector.c',
  'gsi.c',
  'ids.c',
  'liveness.c',
  'localhost.c',
  'mad.c',
  'param.c',
  'receive.c',
  'send.c',
  'wire.c',
)
