# SPDX-License-Identifier: BSD-3-Clause
# By target: its other sources, and the functions that it replaces.
fuzz_targets = {
  'roce': [['ledger.c', '../unit/roce/net.c'], []],
}
fuzz_sandbox = ['arc4random', 'arc4random_buf', 'arc4random_uniform', 'bind', 'clock_gettime',
  'connect', 'getrandom', 'open64', 'rte_eal_init', 'socket', 'usleep']

if '-fsanitize=fuzzer-no-link' in get_option('c_args')
  # Only the library's coverage is to guide the search.
  fuzz_flags = ['-fno-sanitize=fuzzer-no-link']
  fuzz_main = static_library('fuzz', 'fuzz.c', 'sandbox.c', c_args: fuzz_flags,
    dependencies: internal)
  fuzz_programs = []
  foreach name, parts : fuzz_targets
    link_args = ['-fsanitize=fuzzer']
    foreach function : fuzz_sandbox + parts[1]
      link_args += '-Wl,--wrap=' + function
    endforeach
    fuzz_programs += executable('fuzz_' + name, name + '.c', parts[0], c_args: fuzz_flags,
      link_args: link_args, link_whole: fuzz_main, dependencies: [internal, cmocka])
  endforeach
else
  # Any other build only compiles them, for its warnings and for clang-tidy.
  fuzz_sources = ['fuzz.c', 'ledger.c', 'sandbox.c']
  foreach name : fuzz_targets.keys()
    fuzz_sources += name + '.c'
  endforeach
  static_library('fuzz', fuzz_sources, dependencies: [internal, cmocka],
    override_options: ['optimization=0'])
endif
