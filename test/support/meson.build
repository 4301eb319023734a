# SPDX-License-Identifier: BSD-3-Clause
# What every folder of tests uses; docs/internals/testing.md shows how.

cmocka = declare_dependency(dependencies: dependency('cmocka'),
  include_directories: include_directories('..'))

# For the tests under qemu-user: see test/systems/limits.py. Other builds only compile it.
skipper = static_library('skip', '../systems/skip.c', dependencies: cmocka)
if meson.is_cross_build()
  cmocka = declare_dependency(dependencies: cmocka, link_with: skipper,
    link_args: '-Wl,--wrap=_cmocka_run_group_tests')
endif

pytest = find_program('/usr/bin/python3')
pytest_args = ['-m', 'pytest']

# For tests that open devices by the thousand: meson's default has calloc touch every sparse table.
plain_malloc = {'MALLOC_PERTURB_': '0'}

# Time limits guard against hangs; they are not measurements.
add_test_setup('default', is_default: true, timeout_multiplier: 4, env: {
  'PLV_BUILD_DIR': meson.project_build_root(),
  'PYTHONDONTWRITEBYTECODE': '1',
  'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
  'TSAN_OPTIONS': 'halt_on_error=1:second_deadlock_stack=1:suppressions="@0@"'.format(
    meson.current_source_dir() / 'tsan.supp'),
})

test('run_tests', pytest, args: [pytest_args, files('test_run_tests.py')], suite: 'unsanitized')
test('run', pytest, args: [pytest_args, files('test_run.py')], suite: 'unsanitized')
test('abi', pytest, args: [pytest_args, files('test_abi.py')], suite: 'unsanitized')
test('docs', pytest, args: [pytest_args, files('test_docs.py')], suite: 'unsanitized')
test('layers', pytest, args: [pytest_args, files('test_layers.py')], suite: 'unsanitized')

if get_option('b_sanitize') != 'none'
  executable('canary', 'canary.c', dependencies: threads)
  test('sanitizers', pytest, args: [pytest_args, files('test_sanitizers.py')],
    env: {'PLV_SANITIZERS': get_option('b_sanitize')}, suite: ['unit', 'threads'])
endif
