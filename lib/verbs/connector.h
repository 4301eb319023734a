/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a device without a GSI QP takes part in the connection manager.
 *
 * The CM keeps the ids, their states, timeouts, events and descriptors, checks every argument,
 * and changes the states of the QPs that it was given, with plv_qp_modify(). A connector only
 * carries the handshake. It is called under the CM's lock, from any thread, without the device's
 * lock. It must not wait for a peer. A failing operation sets the last-error text.
 */
#ifndef PLV_VERBS_CONNECTOR_H
#define PLV_VERBS_CONNECTOR_H

#include <pollverbs.h>

/* The standard's reasons for a rejection, where the protocol itself has none. */
#define PLV_CM_REASON_NO_LISTENER 8
#define PLV_CM_REASON_REFUSED 28

/* One for each CM. The driver extends it. */
struct plv_connector {
	int fd; /* readable while next() has work */
};

/* One for each id. The driver extends it. */
struct plv_cm_link {
	struct plv_cm_id *id; /* the CM sets it */
};

/* What has happened to a link. The CM ignores what does not fit the id's state. */
struct plv_cm_news {
	/*
	 * REQUEST: `link` is new. RESPONSE: the peer has accepted; the CM then takes the QP to RTS
	 * and calls confirm(), or rejects. ESTABLISHED: an accepted request is complete, or a
	 * lookup has its answer. FAILED, with `status` and the last-error text, and DISCONNECTED
	 * may come in any state.
	 */
	enum plv_cm_event_type type;
	int status;
	struct plv_cm_link *link, *listener;
	/*
	 * REQUEST: all that is known. RESPONSE, and a lookup's answer: the same but for the
	 * addresses, qp_type and retry_count. FAILED: reject_reason and the private data. The READ
	 * depths are this end's, and path_mtu is 0 where the protocol has none.
	 */
	struct plv_cm_info info;
};

/*
 * `terms` are the application's with every default filled in, and always have qp_num and qp_type.
 * A QP that the CM was given is in INIT at connect() (in RTS if it is UD), and in RTS at accept()
 * and confirm(). Without `qp` the application changes the states.
 */
struct plv_connector_ops {
	int (*open)(struct plv_device *dev, struct plv_connector **connector);
	void (*close)(struct plv_connector *connector);
	/* Do what is due, and take news into a zeroed struct: 1, or 0 if there is none. */
	int (*next)(struct plv_connector *connector, struct plv_cm_news *news);

	/*
	 * The port is not 0, and an address of zeroes means any. Only after plv_cm_share_port()
	 * does another link have the port. -EADDRINUSE makes the CM try another free port.
	 */
	int (*bind)(struct plv_connector *connector, enum plv_cm_space space,
		    const struct plv_cm_addr *local, struct plv_cm_link **link);
	/* Free a link in any state. No more news may name it. */
	void (*release)(struct plv_cm_link *link);

	int (*listen)(struct plv_cm_link *link, unsigned int backlog);
	/* After a failure the link is still bound. */
	int (*connect)(struct plv_cm_link *link, const struct plv_cm_addr *local,
		       const struct plv_cm_addr *peer, const struct plv_cm_param *terms);
	int (*accept)(struct plv_cm_link *link, const struct plv_cm_param *terms);
	/* Complete a connect after RESPONSE. */
	int (*confirm)(struct plv_cm_link *link);
	/* Refuse a request or a response, or give up a connect or an accept. */
	void (*reject)(struct plv_cm_link *link, const void *data, size_t length);
	/* The CM then flushes the QP, and waits for DISCONNECTED until its timeout. */
	void (*disconnect)(struct plv_cm_link *link);
	/* Amend what the CM has chosen for attr->state, which is RTR or RTS. May be NULL. */
	int (*qp_attr)(struct plv_cm_link *link, struct plv_qp_attr *attr);
};

/* NULL if the device connects through its GSI QP, or not at all. */
const struct plv_connector_ops *plv_device_connector(const struct plv_device *device);

#endif
