# SPDX-License-Identifier: BSD-3-Clause
sources += files('extension.c', 'initiator.c', 'shared_initiator.c', 'shared_target.c', 'target.c')
