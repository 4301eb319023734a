# SPDX-License-Identifier: BSD-3-Clause
sources += files('descriptors.c', 'eal.c', 'host.c', 'pool.c', 'telemetry.c')
