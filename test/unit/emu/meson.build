# SPDX-License-Identifier: BSD-3-Clause
foreach name : ['faults', 'model']
  test('emu-' + name,
    executable('test_emu_' + name, 'test_@0@.c'.format(name), 'raw.c',
      dependencies: [internal, cmocka]),
    suite: 'unit')
endforeach
