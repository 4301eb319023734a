# SPDX-License-Identifier: BSD-3-Clause
actor = static_library('actor', 'actor.c', 'memory.c', 'process.c', 'traffic.c')
# As on arm64, it has gaps between its segments, and binds its imports at their first call.
executable('actor-native', 'native.c', link_whole: actor, dependencies: [pollverbs, threads],
  link_args: ['-Wl,-z,max-page-size=65536', '-Wl,-z,lazy'])
executable('actor-verbs', 'verbs.c', link_whole: actor,
  dependencies: [threads, dependency('libibverbs'), dependency('librdmacm')])

# Name, file, selection, further suites. A sanitizer's allocator does not unmap as glibc's does.
foreach run : [
    ['pauses', 'test_pauses.py', '', ['long', 'unsanitized']],
    ['deaths', 'test_deaths.py', '', []],
    ['sharing', 'test_sharing.py', '', []],
    ['unmapping', 'test_unmapping.py', 'not glibc', []],
    ['freeing', 'test_unmapping.py', 'glibc', ['unsanitized']],
    ['resources', 'test_resources.py', '', []],
  ]
  test('defaults-' + run[0], pytest, args: [pytest_args, files(run[1]), '-k', run[2]],
    env: plain_malloc, suite: ['defaults'] + run[3], timeout: 100, is_parallel: false)
endforeach
