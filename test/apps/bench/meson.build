# SPDX-License-Identifier: BSD-3-Clause
test('histogram',
  executable('test_histogram', 'test_histogram.c', '../../../apps/bench/core/histogram.c',
    dependencies: [app, cmocka], include_directories: include_directories('../..')),
  suite: 'unit')

test('plv-bench', pytest, args: [pytest_args, files('test_plv_bench.py')], suite: 'apps',
  is_parallel: false)
test('plv-info', pytest, args: [pytest_args, files('test_plv_info.py')], suite: 'apps')

shared_module('spoil', 'spoil.c', include_directories: public_include)
shared_module('lag', 'lag.c', include_directories: public_include)
test('plv-bench-verify', pytest, args: [pytest_args, files('test_verify_fails.py')],
  # The modules are preloaded, and so come before the sanitizer's runtime.
  env: {'ASAN_OPTIONS': 'verify_asan_link_order=0'}, suite: 'apps', is_parallel: false)

test('plv-bench-pacing', pytest, args: [pytest_args, files('test_pacing.py')], suite: 'apps',
  is_parallel: false)
test('plv-bench-shell', pytest, args: [pytest_args, files('test_shell.py')], suite: 'apps',
  is_parallel: false)
test('plv-bench-control', pytest, args: [pytest_args, files('test_control.py')], suite: 'apps',
  is_parallel: false)
test('plv-bench-reach', pytest, args: [pytest_args, files('test_reach.py')],
  suite: ['apps', 'long'], is_parallel: false)
