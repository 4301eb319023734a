# SPDX-License-Identifier: BSD-3-Clause
sources += files('core.c', 'fault.c', 'memory.c')
