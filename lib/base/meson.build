# SPDX-License-Identifier: BSD-3-Clause
sources += files('args.c', 'await.c', 'error.c', 'fork.c', 'gate.c', 'names.c', 'netlink.c',
  'thread.c', 'waiter.c')
