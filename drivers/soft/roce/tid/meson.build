# SPDX-License-Identifier: BSD-3-Clause
sources += files('grant.c', 'map.c', 'qp.c', 'sink.c', 'source.c')
