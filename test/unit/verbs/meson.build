# SPDX-License-Identifier: BSD-3-Clause
test('verbs-crowding',
  executable('test_verbs_crowding', 'test_crowding.c', '../shm/ends.c',
    dependencies: [internal, cmocka, threads]),
  suite: ['unit', 'unsanitized'], is_parallel: false)
