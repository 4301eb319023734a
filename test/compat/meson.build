# SPDX-License-Identifier: BSD-3-Clause
# An ordinary verbs program: it knows nothing of pollverbs, and runs under plv-run.
executable('compat-behaviour', 'behaviour.c', 'behaviour_cm.c', 'behaviour_optional.c', 'pair.c',
  dependencies: [cmocka, threads, dependency('libibverbs'), dependency('librdmacm')])

executable('compat-domain-cost', 'domain_cost.c', 'pair.c',
  dependencies: [cmocka, dependency('libibverbs')])

executable('compat-answers', 'answers/cm.c', 'answers/main.c', 'answers/verbs.c',
  dependencies: [cmocka, threads, dependency('libibverbs'), dependency('librdmacm')])

executable('compat-multicast', 'multicast.c',
  dependencies: [cmocka, dependency('libibverbs'), dependency('librdmacm')])

shared_module('late_destructor', 'late_destructor.c', dependencies: dependency('librdmacm'))

test('compat-behaviour', pytest, args: [pytest_args, files('test_behaviour.py')],
  suite: ['compat', 'threads'], is_parallel: false, timeout: 60)

# A sanitizer's runtime cannot be preloaded after the start of Debian's programs.
foreach name : ['datagrams', 'library', 'programs', 'rdma_core']
  test('compat-' + name, pytest, args: [pytest_args, files('test_@0@.py'.format(name))],
    suite: ['compat', 'unsanitized'] + (name == 'library' ? [] : ['long']),
    is_parallel: false, timeout: 180)
endforeach

foreach name : ['discovery', 'loading', 'ucx', 'mpi', 'libfabric', 'iser']
  test('compat-' + name, pytest,
    args: [pytest_args, files('software/test_@0@.py'.format(name))],
    suite: ['compat', 'unsanitized'] + (name == 'discovery' ? [] : ['long']),
    is_parallel: name in ['discovery', 'loading'], timeout: 180)
endforeach
