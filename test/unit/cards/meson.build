# SPDX-License-Identifier: BSD-3-Clause
# The test links it, so it is what the `verbs` device finds under that name.
mock_ibverbs = shared_library('ibverbs', 'mock.c', soversion: '1',
  dependencies: dependency('libibverbs').partial_dependency(compile_args: true, includes: true))
test('verbs-cards', executable('test_cards', 'test_cards.c', link_with: mock_ibverbs,
  dependencies: [pollverbs, cmocka]), suite: 'unit')
