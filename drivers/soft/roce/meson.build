# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'wire/headers.c', 'wire/icrc.c', 'wire/icrc_fold.c', 'wire/icrc_words.c',
  'wire/notice.c', 'wire/packet.c',
  'taps/capture.c', 'taps/fault.c', 'taps/wrap.c',
  'common/interface.c',
  'common/path.c', 'common/pieces.c',
  'rc/answers.c', 'rc/black_hole.c', 'rc/bundle.c', 'rc/completer.c', 'rc/congestion.c',
  'rc/features.c',
  'rc/pacer.c', 'rc/passes.c', 'rc/pmtu.c', 'rc/recovery.c', 'rc/reorder.c', 'rc/reply.c',
  'rc/requester.c', 'rc/responder.c', 'rc/rnr.c', 'rc/scheduler.c', 'rc/scoreboard.c',
  'rc/selective.c', 'rc/timer.c',
  'coalesce.c', 'credit.c', 'device.c', 'extensions.c', 'forward.c', 'icmp.c', 'multicast.c',
  'nat.c', 'receive.c', 'unreliable.c', 'unresolved.c',
)
libraries += [dependency('libisal'), meson.get_compiler('c').find_library('m')]
foreach extension : get_option('roce_extensions')
  add_project_arguments('-DROCE_WITH_' + extension.to_upper(), language: 'c')
  subdir(extension)
endforeach
