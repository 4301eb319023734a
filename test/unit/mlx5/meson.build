# SPDX-License-Identifier: BSD-3-Clause
foreach name : ['faults', 'queues']
  test('mlx5-model-' + name,
    executable('test_mlx5_model_' + name, 'test_@0@.c'.format(name), 'rig.c',
      dependencies: [internal, cmocka]),
    suite: 'unit')
endforeach
