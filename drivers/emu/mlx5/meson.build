# SPDX-License-Identifier: BSD-3-Clause
sources += files('capabilities.c', 'cmdq.c', 'complete.c', 'cq.c', 'dispatch.c', 'doorbell.c',
  'ethernet.c', 'events.c', 'fault.c', 'function.c', 'halt.c', 'hca.c', 'mkey.c', 'object.c',
  'port.c', 'qp.c', 'receive.c', 'report.c', 'ring.c', 'send.c', 'srq.c', 'state.c', 'steering.c',
  'wqe.c')
