# SPDX-License-Identifier: BSD-3-Clause
sources += files('extension.c', 'initiator.c', 'target.c')
