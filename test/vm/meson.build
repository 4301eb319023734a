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
