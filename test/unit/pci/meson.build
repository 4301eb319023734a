# SPDX-License-Identifier: BSD-3-Clause
test('pci', executable('test_pci', 'test_pci.c', dependencies: [internal, cmocka]),
  suite: ['unit', 'memory'])

test('physical', executable('test_physical', 'test_physical.c', dependencies: [internal, cmocka],
  link_args: '-Wl,--wrap=syscall'), suite: ['unit', 'memory'])

# For the tests in the guest.
executable('pci_probe', 'pci_probe.c', dependencies: internal)

test('vfio', executable('test_vfio', 'test_vfio.c', dependencies: [internal, cmocka],
  link_args: '-Wl,--wrap=ioctl,--wrap=open64,--wrap=plv_pci_find,--wrap=plv_pci_scan'),
  suite: 'unit')
