# SPDX-License-Identifier: BSD-3-Clause
# The library without each QP's counters, to measure what those cost. Only ./run bench builds it.
shared_library('pollverbs.so', sources,
  name_suffix: '0',
  c_args: '-DPLV_QP_COUNTERS=0',
  include_directories: [public_include, private_include],
  dependencies: libraries,
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Xlinker', '--version-script=' + version_script, '-Wl,-Bsymbolic-functions'],
  override_options: ['debug=false'],
  build_by_default: false,
)
