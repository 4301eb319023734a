# SPDX-License-Identifier: BSD-3-Clause
sources += files('channel.c', 'kernel.c', 'open.c', 'program.c', 'receive.c', 'send.c', 'share.c')
libraries += dependency('libbpf', version: '>=1.0')
