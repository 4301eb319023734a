# SPDX-License-Identifier: BSD-3-Clause
# The examples end without closing anything, as short programs do.
test('examples', pytest, args: [pytest_args, files('test_examples.py')],
  suite: ['apps', 'unsanitized'], is_parallel: false)
