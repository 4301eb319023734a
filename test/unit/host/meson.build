# SPDX-License-Identifier: BSD-3-Clause
wrapped = []
foreach name : '''
  __getdelim accept4 aligned_alloc asprintf bind calloc connect dup3 epoll_create1 epoll_ctl
  epoll_wait eventfd fallocate64 fcntl64 flock fopen64 fopencookie free fstat64 ftruncate64
  getaddrinfo getifaddrs getline getpeername getrandom getrlimit64 getsockname getsockopt
  if_indextoname if_nametoindex ioctl link listen madvise malloc memfd_create mmap64 mprotect
  munmap newlocale on_exit open64 opendir pidfd_open pipe2 poll ppoll prctl pread64
  pthread_attr_setaffinity_np pthread_attr_setsigmask_np pthread_create pthread_setname_np
  pwrite64 readlink readlinkat reallocarray recvmmsg recvmsg rte_dev_probe rte_eal_alarm_set
  rte_eth_dev_configure rte_eth_dev_start rte_eth_rx_queue_setup rte_eth_tx_queue_setup
  rte_kvargs_parse rte_pktmbuf_pool_create_by_ops rte_zmalloc_socket sendmmsg sendmsg sendto
  setsockopt socket socketpair stat64 strdup syscall timerfd_create tsearch unlink write
'''.split()
  wrapped += '-Wl,--wrap=' + name
endforeach

host = declare_dependency(dependencies: [internal, cmocka], link_args: wrapped,
  link_whole: static_library('host', 'calls.c', 'host.c', 'peer.c',
    dependencies: [internal, cmocka], override_options: ['optimization=1']))

# Other tests' EALs call the telemetry sockets in their folder, and exec passes such a call on.
own_eal = {'RUNTIME_DIRECTORY': meson.current_build_dir()}

foreach name : ['failures', 'fork', 'manners']
  program = executable('test_host_' + name, 'test_@0@.c'.format(name), dependencies: host,
    override_options: ['optimization=1'])
  foreach label, device : {
    'shm': 'shm',
    'udp': 'udp',
    'emu': 'emu,personality=roce',
    'emu-mlx5': 'emu,model=mlx5',
    'eth': 'eth',
  }
    test('host-@0@-@1@'.format(name, label), program, args: device,
      # Their many starts of EAL take ten times as long under AddressSanitizer.
      suite: label == 'eth' and name != 'failures' ? ['unit', 'unsanitized'] : 'unit',
      timeout: name == 'failures' ? 90 : 30,
      # It dials localhost, and 127.0.0.1 may be the address of another test's device.
      is_parallel: name != 'failures' or label != 'shm',
      env: {'failures': plain_malloc, 'fork': label == 'eth' ? own_eal : {}}.get(name, {}))
  endforeach
endforeach
test('host-imports', pytest, args: [pytest_args, files('test_imports.py')], suite: 'unit')
