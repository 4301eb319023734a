# SPDX-License-Identifier: BSD-3-Clause
if 'roce' in parts
  test('icrc', executable('test_icrc', 'test_icrc.c', dependencies: [internal, cmocka]),
    suite: ['unit', 'minimal'])
endif
executable('lacks', 'lacks.c', include_directories: '..')
