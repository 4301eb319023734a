# SPDX-License-Identifier: BSD-3-Clause
roce_net = static_library('roce_net', 'net.c', dependencies: [internal, cmocka])
foreach name : ['wire', 'packets', 'recovery', 'selective', 'mixed', 'tid', 'dc', 'dc_shared',
    'udp', 'secrets', 'filters', 'cm', 'isolation', 'notice', 'mtu', 'credit']
  test('roce-' + name,
    executable('test_roce_' + name, 'test_@0@.c'.format(name),
      link_with: roce_net,
      dependencies: [internal, cmocka],
      override_options: ['optimization=1'],
    ),
    env: name == 'udp' ? plain_malloc : {},
    suite: 'unit',
  )
endforeach
test('roce-streams',
  executable('test_roce_streams', 'test_streams.c',
    link_with: roce_net,
    link_args: ['-Wl,--wrap=plv_poller_has_alarm', '-Wl,--wrap=plv_poller_set_alarm'],
    dependencies: [internal, cmocka],
    override_options: ['optimization=1'],
  ),
  suite: 'unit',
)
test('roce-incast',
  executable('incast', 'incast.c', link_with: roce_net, dependencies: [internal, cmocka]),
  suite: 'unit',
)
