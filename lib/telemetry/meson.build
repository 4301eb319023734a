# SPDX-License-Identifier: BSD-3-Clause
sources += files('telemetry.c')
keep += 'plv_telemetry_start'
