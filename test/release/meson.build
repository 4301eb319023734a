# SPDX-License-Identifier: BSD-3-Clause
# For ./run release. releases.py compiles both files against each release as well.
executable('cm-peer', 'cm_peer.c', c_args: '-DHAS_KEEP_ALIVE', dependencies: pollverbs,
  build_by_default: false)
# Declared so that clang-tidy sees it.
static_library('second-end', 'second_end.c', build_by_default: false)
