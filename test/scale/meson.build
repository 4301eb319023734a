# SPDX-License-Identifier: BSD-3-Clause
scale_end = declare_dependency(dependencies: pollverbs,
  link_with: static_library('scale_end', 'end.c', 'pair.c', dependencies: pollverbs))

executable('soak', 'soak.c', 'traffic.c', dependencies: [scale_end, app])
scale = executable('scale', 'scale.c', 'many.c', 'large.c', dependencies: [scale_end, app])
limits = executable('test_limits', 'test_limits.c', dependencies: [scale_end, cmocka])
shared_module('faulty', 'faulty.c', include_directories: public_include)

# Only the model has a thread of its own, and so needs both CPUs.
foreach device : ['shm', 'udp', 'eth', 'emu']
  test('scale-' + device, pytest, args: [pytest_args, files('test_scale.py'), '-k', device],
    env: plain_malloc, suite: ['scale', 'unsanitized', 'long'], timeout: 200,
    is_parallel: device != 'emu')
  test('limits-' + device, limits,
    args: device == 'emu' ? 'emu,personality=roce,qp_blocks=1' : device,
    env: plain_malloc, suite: ['scale', 'unsanitized'], timeout: 100, is_parallel: device != 'emu')
  # Few enough for the sanitizers, and more than the model looks at in one round.
  test('qps-' + device, scale, args: ['qps', device, '200'], suite: 'scale', timeout: 100)
endforeach
test('soak', pytest, args: [pytest_args, files('test_scale.py'), '-k', 'soak or planted'],
  env: plain_malloc, suite: ['scale', 'unsanitized', 'long'], timeout: 100, is_parallel: false)
