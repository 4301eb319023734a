# SPDX-License-Identifier: BSD-3-Clause
sources += files('card.c', 'next_hop.c')
