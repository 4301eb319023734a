# SPDX-License-Identifier: BSD-3-Clause
# Only the headers of the system's libraries: this one stands in for their code.
compat_headers = []
foreach dep : [dependency('libibverbs'), dependency('librdmacm'), dpdk]
  compat_headers += dep.partial_dependency(compile_args: true, includes: true)
endforeach

compat_dir = get_option('libdir') / 'pollverbs'
compat_versions = meson.current_source_dir() / 'version.map'
compat_lib = shared_library('plv-compat',
  files(
    'adapter.c', 'exit.c', 'lacking.c', 'event_queue.c',
    'cm/addrinfo.c', 'cm/connect.c', 'cm/dual_stack.c', 'cm/endpoint.c', 'cm/events.c', 'cm/grace.c', 'cm/id.c',
    'cm/localhost.c', 'cm/multicast.c', 'cm/reuse.c', 'cm/route.c', 'cm/timewait.c',
    'verbs/address.c', 'verbs/atomic_write.c', 'verbs/batch.c', 'verbs/context.c', 'verbs/cq.c',
    'verbs/domain.c', 'verbs/multicast.c', 'verbs/window.c',
    'verbs/memory.c', 'verbs/poll.c', 'verbs/post.c', 'verbs/qp.c', 'verbs/query.c',
    'early.c', 'cm/newer.c', 'verbs/newer.c',
    'discovery/description.c', 'discovery/interfaces.c', 'discovery/libc.c', 'discovery/redirect.c',
    'discovery/sysfs.c', 'discovery/tree.c',
    'loader/object.c', 'loader/takeover.c', 'loader/unknown.c',
  ),
  include_directories: private_include,
  dependencies: [pollverbs, threads, compat_headers],
  c_args: ['-fno-semantic-interposition', '-fno-plt'],
  # nodelete: its threads and its exit handler outlive dlclose.
  link_args: ['-Wl,--version-script=' + compat_versions, '-Wl,-Bsymbolic-functions',
    '-Wl,-z,nodelete'],
  link_depends: compat_versions,
  install: true,
  install_dir: compat_dir,
  install_rpath: '$ORIGIN/..',
)
