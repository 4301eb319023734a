# SPDX-License-Identifier: BSD-3-Clause
peers = declare_dependency(dependencies: [scale_end, app], include_directories: '..',
  link_whole: static_library('peers', 'peers.c', include_directories: '..', dependencies: scale_end))
foreach name : ['clients', 'crowd', 'shares']
  executable(name, name + '.c', dependencies: peers)
endforeach

test('isolation', pytest, args: [pytest_args, files('test_isolation.py')], env: plain_malloc,
  suite: ['isolation', 'long', 'unsanitized'], timeout: 150, is_parallel: false)
