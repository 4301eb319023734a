# SPDX-License-Identifier: BSD-3-Clause
sources += files('args.c', 'error.c', 'fork.c', 'gate.c', 'netlink.c', 'thread.c', 'waiter.c')
