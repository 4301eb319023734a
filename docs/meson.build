# SPDX-License-Identifier: BSD-3-Clause
# Each man page is made from its tool's --help, so the two cannot differ.
if meson.is_cross_build()
  subdir_done() # help2man runs the tools
endif
help2man = find_program('help2man')
foreach page : [
  ['plv-bench', plv_bench, 'measure RDMA latency and bandwidth'],
  ['plv-emu', plv_emu, 'give QEMU models of ERDMA and ConnectX adapters'],
  ['plv-info', plv_info, 'describe pollverbs devices'],
  ['plv-run', plv_run, 'run an unmodified verbs program on pollverbs'],
  ['plv-setup', plv_setup, 'prepare a machine for pollverbs'],
]
  custom_target(page[0] + '.1',
    output: page[0] + '.1',
    command: [help2man, '--no-info', '--source=pollverbs', '--name=' + page[2],
      '--version-string=' + meson.project_version(), '--output=@OUTPUT@', page[1]],
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endforeach
