# SPDX-License-Identifier: BSD-3-Clause
sources += files('config.c', 'embedded.c')
subdir('common')
subdir('erdma')
subdir('mlx5')
