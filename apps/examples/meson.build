# SPDX-License-Identifier: BSD-3-Clause
executable('echo', 'echo.c', dependencies: pollverbs)
executable('replicated-log', 'replicated_log.c', dependencies: pollverbs)
executable('feed', 'feed.c', dependencies: pollverbs)
# hello is C++ too, and so has no designated initialisers.
executable('hello', 'hello.c', dependencies: pollverbs)
executable('tick-to-order', 'tick_to_order.c', dependencies: [pollverbs, threads])
executable('block-store', 'block_store.c', dependencies: [pollverbs, threads])
if 'eth' in drivers
  executable('dpdk-app', 'dpdk_app.c', dependencies: [pollverbs, dpdk])
endif

install_data('echo.c', 'replicated_log.c', 'feed.c',
  'hello.c', 'tick_to_order.c', 'block_store.c', 'dpdk_app.c', 'example.h',
  install_dir: get_option('datadir') / 'pollverbs' / 'examples')
