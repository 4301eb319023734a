# SPDX-License-Identifier: BSD-3-Clause
shapes = declare_dependency(
  link_with: [
    static_library('shapes', 'bottleneck.c', 'cubic.c', 'traffic.c',
      dependencies: [internal, cmocka],
      override_options: ['optimization=2'],
    ),
    roce_net,
  ],
  dependencies: [internal, cmocka, meson.get_compiler('c').find_library('m')],
)
executable('shape', 'main.c', dependencies: shapes)
test('shapes', executable('test_shapes', 'test_shapes.c', dependencies: shapes),
  suite: ['sim', 'long', 'unsanitized'],
  timeout: 120,
)
