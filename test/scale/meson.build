# SPDX-License-Identifier: BSD-3-Clause
scale_end = declare_dependency(dependencies: pollverbs,
  link_with: static_library('scale_end', 'end.c', dependencies: pollverbs))

executable('soak', 'soak.c', 'traffic.c', dependencies: [scale_end, app])
scale_pair = declare_dependency(dependencies: scale_end,
  link_with: static_library('scale_pair', 'pair.c', dependencies: pollverbs))
executable('scale', 'scale.c', 'many.c', 'large.c', dependencies: [scale_pair, app])
