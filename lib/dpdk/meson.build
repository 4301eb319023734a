# SPDX-License-Identifier: BSD-3-Clause
sources += files('descriptors.c', 'eal.c', 'pool.c', 'telemetry.c')
