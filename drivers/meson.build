# SPDX-License-Identifier: BSD-3-Clause
subdir('soft')
subdir('erdma')
subdir('emu')
sources += files('registry.c')
