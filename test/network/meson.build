# SPDX-License-Identifier: BSD-3-Clause
shared_module('default_buffers', 'default_buffers.c')

executable('unconnected', 'unconnected.c', dependencies: pollverbs)

foreach name : ['network', 'mtu', 'paths', 'udp_link', 'containers']
  test(name, pytest, args: [pytest_args, files('test_@0@.py'.format(name))],
    suite: ['network', 'long', 'unsanitized'], timeout: 60, is_parallel: false)
endforeach
test('iface', pytest, args: [pytest_args, files('test_iface.py')], env: plain_malloc,
  suite: ['network', 'long', 'unsanitized'], timeout: 150, is_parallel: false)
test('addresses', pytest, args: [pytest_args, files('test_addresses.py')], env: plain_malloc,
  suite: ['network', 'long', 'unsanitized'], timeout: 150, is_parallel: false)
