# SPDX-License-Identifier: BSD-3-Clause
# Only their headers: library.c loads the system's libraries when a device is opened.
foreach library : ['libibverbs', 'librdmacm']
  libraries += dependency(library).partial_dependency(compile_args: true, includes: true)
endforeach
sources += files('attributes.c', 'connector.c', 'counters.c', 'cq.c', 'describe.c', 'events.c', 'failure.c',
  'library.c', 'memory.c', 'open.c', 'poll.c', 'port.c', 'post.c', 'qp.c', 'rendezvous.c',
  'ring.c', 'srq.c')
sources += files('direct/device.c', 'direct/keys.c', 'direct/qp.c', 'direct/queues.c')
