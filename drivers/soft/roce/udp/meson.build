# SPDX-License-Identifier: BSD-3-Clause
sources += files('link.c', 'neighbour.c', 'queue.c')
