# SPDX-License-Identifier: BSD-3-Clause
# The linker gives the library a seeded source of randomness and a virtual time of day.
sim_wraps = []
foreach name : ['getrandom', 'arc4random', 'arc4random_buf', 'arc4random_uniform', 'clock_gettime']
  sim_wraps += '-Wl,--wrap=' + name
endforeach

sim = declare_dependency(
  link_whole: static_library('sim',
    'chance.c', 'channel.c', 'host.c', 'judge.c', 'memory.c', 'model.c', 'run.c', 'weather.c',
    'workload.c',
    dependencies: [internal, cmocka],
    override_options: ['optimization=2'],
  ),
  link_with: roce_net,
  link_args: sim_wraps,
  dependencies: [internal, cmocka],
)
executable('sim', 'main.c', dependencies: sim)

plant_wraps = []
foreach name : ['plv_mr_dereg', 'roce_start_timer', 'roce_icrc_check', 'roce_on_request',
    'roce_on_response', 'soft_sq_retire_slow', 'tid_unmap']
  plant_wraps += '-Wl,--wrap=' + name
endforeach
test('sim',
  executable('test_sim', 'test_sim.c', 'plants.c', dependencies: sim, link_args: plant_wraps),
  args: get_option('b_sanitize') == 'none' ? '1200' : '100',
  env: plain_malloc,
  suite: 'sim',
  timeout: 120,
)
subdir('shapes')
