# SPDX-License-Identifier: BSD-3-Clause
eth_node = declare_dependency(dependencies: [internal, cmocka],
  link_with: static_library('eth_node', 'node.c', dependencies: [internal, cmocka]))

test('eth-neighbours', executable('test_neighbours', 'test_neighbours.c', dependencies: eth_node),
  suite: 'unit')
test('eth-faults', executable('test_faults', 'test_faults.c', dependencies: eth_node), suite: 'unit')
test('eth-memif', executable('test_memif', 'test_memif.c', dependencies: eth_node),
  # Not in 'threads': memif uses DPDK's heap on two threads, under a lock that TSan cannot see.
  suite: ['unit', 'memory'], is_parallel: false)
test('eth-round-trips', executable('test_round_trips', 'test_round_trips.c', dependencies: eth_node),
  # A sanitizer's shadow memory takes page faults of its own.
  suite: ['unit', 'memory', 'unsanitized'])
test('eth-host-log', executable('test_host_log', 'test_host_log.c', dependencies: eth_node),
  suite: 'unit', is_parallel: false)
test('eth-descriptors', executable('test_descriptors', 'test_descriptors.c', dependencies: eth_node),
  suite: 'unit')
test('eth-attach', executable('test_attach', 'test_attach.c', dependencies: eth_node),
  suite: ['unit', 'threads'])
test('eth-control', executable('test_control', 'test_control.c', dependencies: eth_node),
  suite: ['unit', 'threads'])

test('eth-starved', executable('test_starved', 'test_starved.c', dependencies: eth_node,
  link_args: '-Wl,--wrap=rte_eal_alarm_set'), suite: 'unit')

strict_nic_args = []
foreach function : ['allmulticast_enable', 'dev_adjust_nb_rx_tx_desc', 'dev_callback_register',
    'dev_callback_unregister', 'dev_configure', 'dev_get_name_by_port', 'dev_get_port_by_name',
    'dev_info_get', 'dev_owner_set', 'dev_owner_unset', 'dev_reset', 'dev_rx_intr_ctl_q',
    'dev_rx_intr_disable', 'dev_rx_intr_enable', 'dev_set_mc_addr_list', 'dev_set_mtu',
    'dev_socket_id', 'dev_start', 'dev_stop', 'link_get_nowait', 'macaddr_get', 'rx_queue_setup',
    'tx_queue_setup']
  strict_nic_args += '-Wl,--wrap=rte_eth_' + function
endforeach
test('eth-strict-nic', executable('test_strict_nic', 'test_strict_nic.c', 'strict_nic.c',
  dependencies: eth_node, link_args: strict_nic_args), suite: 'unit')

test('eth-telemetry-socket',
  executable('test_telemetry_socket', 'test_telemetry_socket.c', dependencies: eth_node),
  suite: 'unit')

executable('eth-host', 'host.c', dependencies: pollverbs)
test('eth-network', pytest, args: [pytest_args, files('test_eth_network.py')], suite: 'unit',
  is_parallel: false)
foreach run : [['conformance', 'not with_threads', []],
    ['threads', 'with_threads', ['threads', 'unsanitized']]]
  test('eth-' + run[0], pytest, args: [pytest_args, files('test_eth_conformance.py'), '-k', run[1]],
    suite: ['conformance', 'long'] + run[2], timeout: 120, is_parallel: false)
endforeach
