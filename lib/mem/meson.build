# SPDX-License-Identifier: BSD-3-Clause
sources += files('interval.c', 'region.c')
