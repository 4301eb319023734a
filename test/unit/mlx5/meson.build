# SPDX-License-Identifier: BSD-3-Clause
foreach name : ['faults', 'queues']
  test('mlx5-model-' + name,
    executable('test_mlx5_model_' + name, 'test_@0@.c'.format(name), 'rig.c',
      dependencies: [internal, cmocka]),
    suite: 'unit')
endforeach

mlx5_bare = files('bare.c')
test('mlx5-datapath',
  executable('test_mlx5_datapath', 'test_datapath.c', mlx5_bare, dependencies: [internal, cmocka]),
  suite: 'unit')
test('mlx5-driver',
  executable('test_mlx5_driver', 'test_driver.c', dependencies: [internal, cmocka]),
  suite: ['unit', 'threads'])
