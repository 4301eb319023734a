# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'blocking.c',
  'calls.c',
  'cm.c',
  'gsi.c',
  'ids.c',
  'liveness.c',
  'receive.c',
  'send.c',
  'terms.c',
  'wire.c',
)
