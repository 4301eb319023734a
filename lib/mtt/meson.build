# SPDX-License-Identifier: BSD-3-Clause
sources += files('build.c', 'walk.c')
