/* SPDX-License-Identifier: BSD-3-Clause */
/* Which failures a QP survives, and how a driver tells the cause of one. */
#ifndef PLV_VERBS_FAILURE_H
#define PLV_VERBS_FAILURE_H

#include <pollverbs.h>

#include "base/util.h"

/*
 * Only those in the table, which all strike a request before it has used a
 * sequence number. Any other, an unknown hardware status included, is fatal.
 */
static inline bool
plv_failure_spares_qp(uint32_t status, uint32_t vendor_err)
{
	static const struct {
		uint32_t status, vendor_err;
	} harmless[] = {
		{ PLV_WC_GENERAL_ERR, PLV_VENDOR_FRAME_REFUSED },
		{ PLV_WC_GENERAL_ERR, PLV_VENDOR_INJECTED },
	};

	for (size_t i = 0; i < RTE_DIM(harmless); i++)
		if (harmless[i].status == status && harmless[i].vendor_err == vendor_err)
			return true;
	return false;
}

enum plv_failure_subject {
	/* These two have a completion. */
	PLV_FAILED_REQUEST,
	PLV_FAILED_RECEIVE,
	PLV_FAILED_PEER_REQUEST,
	PLV_FAILED_QP,
};

enum plv_key_fault {
	PLV_KEY_GOOD,
	PLV_KEY_UNKNOWN,
	PLV_KEY_BOUNDS,
	PLV_KEY_RIGHTS,
	PLV_KEY_PD,
	PLV_KEY_UNREACHABLE,
};

struct plv_bad_access {
	enum plv_key_fault fault;
	uint32_t rights; /* that were needed */
	uint32_t piece;	 /* its index in sg_list, plus 1 */
	uint64_t region_length;
	bool starts_inside; /* and only then do these two count: */
	uint64_t offset, length;
};

/* What a driver does not know, it leaves zero. */
struct plv_failure {
	enum plv_failure_subject subject;
	uint32_t status, vendor_err;
	uint64_t wr_id;
	const char *operation; /* such as "WRITE" */
	uint64_t length;
	const struct plv_gid *peer; /* needed only where the QP is not connected */
	uint32_t peer_qpn;
	struct plv_bad_access access;
	const char *why;    /* "the cause; the remedy", if the status does not say it all */
	bool may_be_normal; /* the peer may just have finished, so it is not logged */
};

/* As much as an error completion tells. */
struct plv_failure plv_failure_of(const struct plv_wc *wc);

/*
 * Make it the QP's last error, and log it if it is the first. A flush is none. From any thread,
 * before the application can see the completion or the event.
 */
void plv_qp_note_failure(struct plv_qp *qp, const struct plv_failure *failure)
	__attribute__((cold));

/* Raise a card's event about a QP, having noted what it tells. From any thread. */
void plv_qp_pass_on(struct plv_qp *qp, enum plv_event_type type);

#endif
