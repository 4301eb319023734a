# SPDX-License-Identifier: BSD-3-Clause
fuzz_adapter = ['emu_audit_doorbells', 'emu_create', 'emu_destroy', 'plv_thread_start',
  'pthread_join']
fuzz_port = ['eth_port_close', 'eth_port_open', 'eth_watch_look', 'eth_watch_start',
  'eth_watch_stop', 'rte_eth_dev_get_name_by_port']
# By target: its other sources, and the functions that it replaces.
fuzz_targets = {
  'roce': [['ledger.c', '../unit/roce/net.c'], ['roce_icrc_check']],
  'eth': [['ledger.c', 'port.c'], fuzz_port],
  'cm': [['../unit/cm/node.c'], ['cm_encode', 'gsi_send']],
  'channel': [[], []],
  'endpoint': [['adapter.c', 'ledger.c', '../unit/roce/net.c'], fuzz_adapter],
  'devargs': [['adapter.c', 'port.c'], fuzz_adapter + fuzz_port],
  'shm': [['ledger.c', '../unit/shm/ends.c'], []],
  'model': [['../unit/emu/raw.c'], ['emu_audit_doorbells', 'emu_bar_write', 'emu_cq_push']],
  'connectx': [['../unit/mlx5/rig.c'], []],
  'erdma': [['adapter.c', 'ledger.c', '../unit/erdma/rig.c'], fuzz_adapter + ['emu_cq_push']],
}
fuzz_sandbox = ['arc4random', 'arc4random_buf', 'arc4random_uniform', 'bind', 'clock_gettime',
  'connect', 'getaddrinfo', 'getrandom', 'open64', 'rte_eal_init', 'socket', 'usleep']

if '-fsanitize=fuzzer-no-link' in get_option('c_args')
  # Only the library's coverage is to guide the search.
  fuzz_flags = ['-fno-sanitize=fuzzer-no-link']
  fuzz_main = static_library('fuzz', 'fuzz.c', 'sandbox.c', c_args: fuzz_flags,
    dependencies: internal)
  foreach name, parts : fuzz_targets
    link_args = ['-fsanitize=fuzzer']
    foreach function : fuzz_sandbox + parts[1]
      link_args += '-Wl,--wrap=' + function
    endforeach
    executable('fuzz_' + name, name + '.c', parts[0], c_args: fuzz_flags,
      link_args: link_args, link_whole: fuzz_main, dependencies: [internal, cmocka])
  endforeach
else
  # Any other build only compiles them, for its warnings and for clang-tidy.
  fuzz_sources = ['adapter.c', 'fuzz.c', 'ledger.c', 'port.c', 'sandbox.c']
  foreach name : fuzz_targets.keys()
    fuzz_sources += name + '.c'
  endforeach
  static_library('fuzz', fuzz_sources, dependencies: [internal, cmocka],
    override_options: ['optimization=0'])
endif
