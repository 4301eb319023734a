# SPDX-License-Identifier: BSD-3-Clause
sources += files('capture.c', 'fault.c', 'wrap.c')
