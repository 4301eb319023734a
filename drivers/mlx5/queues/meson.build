# SPDX-License-Identifier: BSD-3-Clause
sources += files('cq.c', 'poll.c', 'qp.c', 'receive.c', 'send.c', 'umr.c')
