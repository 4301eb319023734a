# SPDX-License-Identifier: BSD-3-Clause
sources += files(
  'alloc.c', 'args.c', 'check.c', 'children.c', 'connect.c', 'cq.c', 'devargs.c', 'device.c',
  'driver_list.c', 'event.c', 'gid.c', 'gid_table.c', 'grh.c',
  'modify.c', 'mr.c', 'multicast.c', 'mw.c', 'names.c',
  'notifier.c', 'orphans.c', 'pd.c', 'prefetch.c', 'qp.c', 'srq.c', 'streams.c', 'transitions.c',
  'failure.c', 'rows.c', 'stand_in.c', 'status.c',
  'poller/datapath.c', 'poller/engine.c', 'poller/poller.c', 'poller/runner.c', 'poller/sleep.c',
)
