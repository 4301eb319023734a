# SPDX-License-Identifier: BSD-3-Clause
test('pci', executable('test_pci', 'test_pci.c', dependencies: [internal, cmocka]),
  suite: ['unit', 'memory'])

# For the tests in the guest.
executable('pci_probe', 'pci_probe.c', dependencies: internal)
