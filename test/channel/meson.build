# SPDX-License-Identifier: BSD-3-Clause
channel_tests = executable('test_channel', 'ends.c', 'main.c', 'test_deaths.c', 'test_messages.c',
  'test_rogues.c', dependencies: [app, cmocka])

# Each has addresses of its own, the cases to leave out, and further suites.
channel_runs = {
  'shm': [['shm', '127.20.1'], []],
  'udp': [['udp', '127.20.2', '*_in_time'], ['minimal', 'unsanitized']],
  'udp-lossy': [['udp,loss=3,duplicate=3,reorder=3,corrupt=1', '127.20.3', '*_in_time'], []],
  'emu': [['emu,personality=roce', '127.20.4', '*_in_time'], []],
  'emu-iwarp': [['emu,personality=iwarp', '127.20.5', '*_in_time'], []],
  'emu-mlx5': [['emu,model=mlx5', '127.20.6', '*_in_time'], []],
}
foreach name, run : channel_runs
  if name.split('-')[0] in drivers
    test('channel-' + name, channel_tests, args: run[0], suite: ['unit'] + run[1])
  endif
endforeach

# Its program is in test/perf.
if has_all_drivers and get_option('roce_extensions').length() == 2
  test('channel-memory', pytest, args: [pytest_args, files('test_idle_channels.py')],
    env: plain_malloc, suite: ['long', 'unsanitized'], timeout: 60)
endif
