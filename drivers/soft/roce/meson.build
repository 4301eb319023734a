# SPDX-License-Identifier: BSD-3-Clause
sources += files('capture.c', 'fault.c', 'wrap.c')
sources += files(
  'dc.c',
  'dc_target.c',
  'device.c',
  'forward.c',
  'held.c',
  'icrc.c',
  'icrc_fold.c',
  'receive.c',
  'recovery.c',
  'request.c',
  'respond.c',
  'returned.c',
  'share.c',
  'starved.c',
  'stash.c',
  'unreliable.c',
  'wire.c',
)
libraries += dependency('libisal')
foreach name : ['udp', 'eth']
  if name in parts
    subdir(name)
  endif
endforeach
subdir('tid')
