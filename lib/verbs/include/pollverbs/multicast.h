/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Multicast: one datagram for every QP of a group. It needs PLV_CAP_MULTICAST.
 *
 * A group is an IP multicast address, of the same family as the device's. To send to it, name it
 * in an address handle and set remote_qpn to PLV_MULTICAST_QPN; the sender need not be attached.
 * Each attached QP whose Q_Key matches gets one copy, the sender too.
 */
#ifndef POLLVERBS_MULTICAST_H
#define POLLVERBS_MULTICAST_H

#include <pollverbs/qp.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PLV_MULTICAST_QPN 0xffffffu

/**
 * Have a UD QP, in any state, receive a group's datagrams. Attaching it again changes nothing.
 * It stays attached through a reset, and cannot be destroyed until it is detached.
 *
 * @retval -ENOSPC The device has max_mcast_groups, or the group has max_mcast_qps of its QPs.
 */
PLV_API int plv_mcast_attach(struct plv_qp *qp, const struct plv_gid *group);

/** @retval -EINVAL The QP is not attached to that group. */
PLV_API int plv_mcast_detach(struct plv_qp *qp, const struct plv_gid *group);

enum plv_mcast_flag {
	PLV_MCAST_SEND_ONLY = 1 << 0, /**< Do not attach the QP. */
};

/**
 * Join a group in one call, as RDMA-CM programs do: take a UD QP from RESET to RTS with the
 * Q_Key PLV_CM_UDP_QKEY, and attach it. A QP that has left RESET must have that Q_Key already.
 * To leave, detach the QP and destroy the handle.
 *
 * @param flags enum plv_mcast_flag
 * @param ah    Gets a handle for sending to the group. May be NULL.
 */
PLV_API int plv_mcast_join(struct plv_qp *qp, const struct plv_gid *group, uint32_t flags,
			   struct plv_ah **ah);

#ifdef __cplusplus
}
#endif

#endif
