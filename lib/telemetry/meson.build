# SPDX-License-Identifier: BSD-3-Clause
sources += files('socket.c', 'telemetry.c')
