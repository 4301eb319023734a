# SPDX-License-Identifier: BSD-3-Clause
foreach name : ['faults', 'model']
  test('emu-' + name,
    executable('test_emu_' + name, 'test_@0@.c'.format(name), 'raw.c',
      dependencies: [internal, cmocka]),
    suite: 'unit')
endforeach
test('emu-embedded',
  executable('test_emu_embedded', 'test_embedded.c', dependencies: [internal, cmocka]),
  suite: ['unit', 'threads'], is_parallel: false)
test('plv-emu', pytest, args: [pytest_args, files('test_plv_emu.py')], depends: plv_emu,
  suite: 'apps')
