# SPDX-License-Identifier: BSD-3-Clause
app_lib = static_library('app', 'app.c',
  include_directories: [public_include, private_include],
  dependencies: [dpdk, jansson],
)
# What a program needs: the public API, and the header-only helpers of lib/base.
app = declare_dependency(link_with: app_lib, dependencies: [pollverbs, dpdk, jansson],
  include_directories: [private_include, include_directories('.')])
