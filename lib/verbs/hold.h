/* SPDX-License-Identifier: BSD-3-Clause */
/* What the connection manager needs beyond the public API. */
#ifndef PLV_VERBS_HOLD_H
#define PLV_VERBS_HOLD_H

#include <stdbool.h>

#include <pollverbs.h>

/* Count a user in, with `change` 1, or out, with -1. A QP that has one cannot be destroyed. */
void plv_qp_hold(struct plv_qp *qp, int change);

struct plv_qp_watcher {
	/* The QP has entered ERR. It runs on any thread, and must not call the library. */
	void (*on_failure)(struct plv_qp_watcher *watcher);
};

/* Replace the QP's watcher; NULL for none. The old one is not called after this returns. */
void plv_qp_watch(struct plv_qp *qp, struct plv_qp_watcher *watcher);

/* Its connection is given up, as the peer has been silent for so long: make that its last error. */
void plv_qp_note_silence(struct plv_qp *qp, uint64_t ns);

bool plv_poller_allows_threads(const struct plv_poller *poller);

/*
 * On a poller that allows threads: a CQ that, with its QPs, one thread at a time may use whatever
 * the application is doing with the poller. Polling it makes no progress; it fires all the same.
 */
int plv_cq_create_detached(struct plv_poller *poller, const struct plv_cq_attr *attr,
			   struct plv_cq **cq);

/* A software device at an adapter's address, whose GSI QP stands in for one that it lacks. */
struct plv_stand_in {
	struct plv_poller *adapters;
	struct plv_device *device;
	struct plv_poller *poller; /* it has no thread */
};

/* Fill a zeroed struct, if the poller's device has a stand-in. After a failure too, close it. */
int plv_stand_in_open(struct plv_poller *adapters, struct plv_stand_in *stand_in);
void plv_stand_in_close(struct plv_stand_in *stand_in);

/*
 * In the flags of a receive on a GSI QP that plv_qp_hold() holds: this datagram is the start of
 * one that the QP sent. It has come back because no process has the address that it is now from.
 */
#define PLV_WC_RETURNED (1 << 15)
/* With that: only the process that the datagram was for has gone, and others may remain. */
#define PLV_WC_RETURNED_BY_SIBLING (1 << 14)

/* The top byte of a QP number, or of a CM's id, tells the processes of one address apart. */
#define PLV_CM_ID_PROCESS_SHIFT 24
#define PLV_QPN_PROCESS_SHIFT 16

/*
 * An address that a device shares with other processes. `service` is the low half of a CM
 * service id: a port space and a port. Calls are thread-safe, and fail as the API's do.
 */
struct plv_shared_address {
	bool is_on_demand;   /* the network does not reach it before `go_online` */
	uint8_t gsi_process; /* messages for QP1 must have it at the top of the CM's ids */
	/* -EADDRINUSE if another process has the port. */
	int (*claim)(struct plv_shared_address *address, uint32_t service);
	/* Have the requests for a claimed port come to this process. */
	int (*listen)(struct plv_shared_address *address, uint32_t service);
	void (*release)(struct plv_shared_address *address, uint32_t service);
	int (*go_online)(struct plv_shared_address *address);
};

/* NULL if the device has its address to itself. */
struct plv_shared_address *plv_device_shared_address(const struct plv_device *device);

/* Whether its string named no address, so that it took any free one from 127.0.0.1. */
bool plv_device_is_bare(const struct plv_device *device);

/* The index of the address from which to call `peer`; 0 unless the device is a wildcard one. */
uint8_t plv_gid_index_towards(struct plv_device *device, const struct plv_gid *peer);

/* Something now waits for peers. Should the network be unavailable, local ones still come. */
void plv_device_await_peers(const struct plv_device *device);

#endif
