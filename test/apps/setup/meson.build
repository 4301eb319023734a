# SPDX-License-Identifier: BSD-3-Clause
test('plv-setup', pytest, args: [pytest_args, files('test_plv_setup.py')],
  suite: ['apps', 'unsanitized'])
