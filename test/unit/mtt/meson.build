# SPDX-License-Identifier: BSD-3-Clause
test('mtt', executable('test_mtt', 'test_mtt.c', dependencies: fake_iommu), suite: 'unit')
