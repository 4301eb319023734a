# SPDX-License-Identifier: BSD-3-Clause
# Programs for the guest. `./run vm` runs the tests, not meson.
ibverbs = dependency('libibverbs')

executable('vm-exchange-plv', 'guest/exchange.c', 'guest/end_plv.c', dependencies: pollverbs)
executable('vm-exchange-verbs', 'guest/exchange.c', 'guest/end_verbs.c', dependencies: ibverbs)
executable('vm-windows', 'guest/windows.c', 'guest/end_verbs.c', dependencies: ibverbs)
executable('vm-manners', 'guest/manners.c', dependencies: pollverbs)
executable('vm-dpdk-host', 'guest/dpdk_host.c', dependencies: [pollverbs, dpdk])
executable('vm-sleeper', 'guest/sleeper.c', dependencies: [pollverbs, threads])
executable('vm-provider-instructions', 'guest/provider_instructions.c', 'guest/end_verbs.c',
  dependencies: ibverbs)

mlx5_provider = declare_dependency(sources: 'guest/connectx/provider.c',
  dependencies: [ibverbs, dependency('libmlx5')])
executable('vm-connectx-compare', 'guest/connectx/compare.c', 'guest/connectx/compare_receives.c',
  'guest/connectx/compare_sends.c', mlx5_bare, dependencies: [internal, mlx5_provider])
executable('vm-connectx-dc', 'guest/connectx/dc.c', dependencies: [pollverbs, mlx5_provider])
executable('vm-connectx-instructions', 'guest/connectx/instructions.c', dependencies: mlx5_provider)
