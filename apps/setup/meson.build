# SPDX-License-Identifier: BSD-3-Clause
plv_setup = configure_file(input: 'plv-setup', output: 'plv-setup', copy: true,
  install_dir: get_option('bindir'))

# Not into /etc: they widen access, which is an administrator's choice.
install_data('../../config/limits.conf', '../../config/modprobe.conf', '../../config/udev.rules',
  install_dir: get_option('datadir') / 'pollverbs')
