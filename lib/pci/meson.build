# SPDX-License-Identifier: BSD-3-Clause
sources += files('physical.c', 'scan.c', 'vfio.c')
libraries += dependency('pciaccess')
