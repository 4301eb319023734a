# SPDX-License-Identifier: BSD-3-Clause
sources += files('answer.c', 'extension.c', 'grant.c', 'map.c', 'sink.c', 'source.c')
