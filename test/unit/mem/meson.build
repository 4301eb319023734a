# SPDX-License-Identifier: BSD-3-Clause
fake_iommu = declare_dependency(dependencies: [internal, cmocka],
  link_whole: static_library('fake_iommu', 'fake_iommu.c', dependencies: [internal, cmocka]))

test('region', executable('test_region', 'test_region.c', dependencies: fake_iommu),
  suite: ['unit', 'memory', 'threads'])
test('dma', executable('test_dma', 'test_dma.c', dependencies: fake_iommu), suite: 'unit')
