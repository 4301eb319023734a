/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * RoCEv2 on a DPDK port that the application has set up itself.
 */
#ifndef POLLVERBS_DPDK_H
#define POLLVERBS_DPDK_H

#include <pollverbs/base.h>

#ifdef __cplusplus
extern "C" {
#endif

struct rte_mbuf;
struct rte_mempool;

/**
 * Takes over a frame that is not the device's. Called by whichever thread runs
 * the poller that received it. It must not call the library.
 */
typedef void plv_dpdk_frame_fn(void *context, struct rte_mbuf *frame);

struct plv_dpdk_port {
	uint32_t size;
	uint16_t port_id;
	/** The device uses this many consecutive queues each way; 0 means 1. */
	uint16_t queue_count;
	uint16_t first_rx_queue;
	uint16_t first_tx_queue;
	uint32_t reserved; /**< Zero. */
	/** For the frames that the device sends. Its data room limits the MTU. */
	struct rte_mempool *pool;
	plv_dpdk_frame_fn *other_frame; /**< NULL: such frames are freed. */
	void *context;
};

/**
 * Open an `eth` device on queues of a port that is running.
 *
 * Until the last plv_device_close(), as plv_device_open() of its address shares it,
 * the application must keep the port running and leave those queues alone.
 * It steers the address's traffic, ARP and neighbour
 * discovery included, to them, each frame in one mbuf. The device never
 * configures, starts or stops the port.
 *
 * @param name  A device string without `port=`, such as "eth,ip=192.0.2.1/24".
 */
PLV_API int plv_dpdk_attach(const char *name, const struct plv_dpdk_port *port,
			    struct plv_device **device);

#ifdef __cplusplus
}
#endif

#endif
