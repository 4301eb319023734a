# SPDX-License-Identifier: BSD-3-Clause
# The examples end without closing anything, as short programs do.
test('examples', pytest, args: [pytest_args, files('test_examples.py')],
  env: {'LSAN_OPTIONS': 'detect_leaks=0'}, suite: 'apps', is_parallel: false)
test('channel-examples', pytest, args: [pytest_args, files('test_channel_examples.py')],
  suite: ['apps', 'unsanitized'], is_parallel: false)
