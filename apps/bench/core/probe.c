/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Proof that the control peer receives at the address that it names. Each end sends a secret
 * there, and the other must repeat it on the control connection.
 *
 * The secret goes in datagrams, as RC would resend it hundreds of times to a silent host. iWARP
 * has none, so there it is one SEND.
 */
#include <poll.h>
#include <sys/random.h>

#include "cycles.h"
#include "session.h"

#define MAX_DATAGRAMS 8u
#define GROUP_BIT 1 /* of a MAC address's first byte */

/* The role keeps a stranger from having one server answer for another. */
struct secret {
	uint8_t from_client;
	uint8_t bytes[15];
};

/* The PD is its own, so that the key in "hello" opens nothing through its QP. */
struct probe {
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_mr *mr;
	struct plv_qp *qp;
	struct plv_ah *ahs[MAX_DATAGRAMS];
	struct plv_endpoint_info peer;
	uint32_t grh;		      /* bytes before `theirs`; 0 on RC */
	struct secret *ours, *theirs; /* in the inbox, which is not in use yet */
};

static int
open_probe(struct probe *p, const struct end *end)
{
	const bool datagrams = end->info.capabilities & PLV_CAP_UD;
	const struct plv_cq_attr cq = { .size = sizeof(cq), .depth = MAX_DATAGRAMS + 1 };
	struct plv_qp_init init = { .size = sizeof(init),
				    .type = datagrams ? PLV_QPT_UD : PLV_QPT_RC,
				    .max_send_wr = MAX_DATAGRAMS,
				    .max_recv_wr = 1 };

	p->grh = datagrams ? PLV_GRH_SIZE : 0;
	p->ours = (struct secret *)end->inbox;
	p->theirs = (struct secret *)(end->inbox + sizeof(*p->ours) + p->grh);
	p->ours->from_client = end->client;
	if (getrandom(p->ours->bytes, sizeof(p->ours->bytes), 0) != sizeof(p->ours->bytes))
		return app_fail("cannot draw a random number: %m");
	if (app_call(plv_pd_create(end->device, &p->pd), "create a PD") < 0 ||
	    app_call(plv_cq_create(end->poller, &cq, &p->cq), "create a CQ") < 0 ||
	    app_call(plv_mr_reg(p->pd, p->ours, 2 * sizeof(*p->ours) + p->grh,
				PLV_ACCESS_LOCAL_WRITE, &p->mr),
		     "register memory") < 0)
		return -1;
	init.send_cq = p->cq;
	return app_call(plv_qp_create(p->pd, &init, &p->qp), "create a QP");
}

static int
close_probe(struct probe *p)
{
	int err = plv_qp_destroy(p->qp);

	for (unsigned int i = 0; i < MAX_DATAGRAMS; i++)
		err = err ?: plv_ah_destroy(p->ahs[i]);
	return app_call(err
				?: plv_mr_dereg(p->mr)
				?: plv_cq_destroy(p->cq)
				?: plv_pd_destroy(p->pd),
			"destroy the probe");
}

static int
connect_probe(struct probe *p, struct session *session, struct side *side)
{
	const struct plv_sge sge = { (uintptr_t)p->theirs - p->grh, p->grh + sizeof(*p->theirs),
				     plv_mr_lkey(p->mr) };
	const struct plv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };
	const struct plv_av *av = &p->peer.av;
	struct plv_endpoint record;

	p->peer.size = sizeof(p->peer);
	if (control_send_endpoint(&side->control, p->qp) < 0 || session_await(session, side) < 0 ||
	    control_take_endpoint(&side->control, &record) < 0 ||
	    app_call(plv_endpoint_parse(&record, &p->peer), "read the peer's endpoint record") < 0)
		return -1;
	if (!plv_gid_equal(&av->dgid, &side->peer.av.dgid) || av->dmac[0] & GROUP_BIT)
		return app_fail("the peer wants the probe at another address than its own");
	if (p->peer.protocol != side->end.info.protocol)
		return app_fail(
			"the peer's device has another protocol than %s; use one kind at both ends",
			side->end.info.name);
	side->peer.av = *av;
	if (app_call(plv_qp_connect(p->qp, &record), "connect a QP") < 0 ||
	    app_call(plv_post_recv(p->qp, &wr, 1), "post a receive") < 0)
		return -1;
	/* Neither UD nor iWARP retries a SEND that finds no receive. */
	if (control_send(&side->control, "ready", json_object()) < 0)
		return -1;
	return session_take(session, side, "ready", "{}");
}

static json_t *
text_of(const struct secret *secret)
{
	static const char digits[] = "0123456789abcdef";
	char text[2 * sizeof(secret->bytes)];

	for (size_t i = 0; i < sizeof(text); i++)
		text[i] = digits[secret->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
	return json_stringn(text, sizeof(text));
}

static int
no_proof(const struct side *side, const char *cause)
{
	char ip[PLV_GID_TEXT_SIZE], from[PLV_GID_TEXT_SIZE];

	return app_fail("the peer at %s names %s, which is not shown to be its own: %s; check "
			"that the devices reach each other at their ip= addresses, without NAT",
			plv_gid_format(&side->peer.control, from),
			plv_gid_format(&side->peer.av.dgid, ip), cause);
}

/* Returns 1 once the peer's secret has come, and has been repeated to it. */
static int
answer(struct probe *p, struct side *side)
{
	struct plv_wc wc;
	int count = app_call(plv_cq_poll(p->cq, &wc, 1), "poll the CQ");

	if (count <= 0)
		return count;
	if (wc.status != PLV_WC_SUCCESS)
		return no_proof(side, "a probe got no answer there");
	if (!(wc.opcode & PLV_WC_RECV))
		return 0;
	if (wc.byte_len != p->grh + sizeof(*p->theirs) ||
	    p->theirs->from_client != !side->end.client)
		return no_proof(side, "what came from there is not the other end's probe");
	if (control_send(&side->control, "proof", json_pack("{so}", "secret", text_of(p->theirs))))
		return -1;
	return 1;
}

static int
take_proof(const struct probe *p, struct side *side)
{
	json_auto_t *ours = text_of(p->ours), *repeated = NULL;

	if (control_take(&side->control, "proof", "{sO}", "secret", &repeated) < 0)
		return -1;
	if (!json_equal(ours, repeated))
		return no_proof(side, "it does not know what a probe carried there");
	return 0;
}

static int
send_secret(struct probe *p, unsigned int attempt)
{
	struct plv_av av = p->peer.av;

	/* One of several paths may be dead. */
	av.flow_label = attempt;
	if (p->grh && app_call(plv_ah_create(p->pd, &av, &p->ahs[attempt]), "create an AH") < 0)
		return -1;

	const struct plv_sge sge = { (uintptr_t)p->ours, sizeof(*p->ours), plv_mr_lkey(p->mr) };
	const struct plv_send_wr wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = PLV_WR_SEND,
					.flags = PLV_SEND_SIGNALED,
					.ah = p->ahs[attempt],
					.remote_qpn = p->peer.qp_num,
					.remote_qkey = p->peer.qkey };

	return app_call(plv_post_send(p->qp, &wr, 1), "post a request");
}

static int
exchange(struct probe *p, struct session *session, struct side *side)
{
	const double timeout = session->options->timeout;
	const unsigned int tries = p->grh ? MAX_DATAGRAMS : 1;
	bool answered = false, proven = false;
	unsigned int sent = 0;

	for (uint64_t start = cycles_now(); !answered || !proven; poll(NULL, 0, 1)) {
		/* The pauses double, and the last try leaves half way to the timeout. */
		const double due = timeout * ((1u << sent) - 1) / (1u << MAX_DATAGRAMS);

		if (!proven && sent < tries && seconds_since(start) >= due) {
			if (send_secret(p, sent) < 0)
				return -1;
			sent++;
		}

		/* A peer that has been answered may destroy its QP, and so fail the SEND. */
		int result =
			answered ? app_call(plv_poller_progress(side->end.poller), "serve the peer")
				 : answer(p, side);

		if (result < 0 || control_poll(&side->control) < 0)
			return -1;
		answered |= result > 0;
		if (!proven && side->control.message) {
			if (take_proof(p, side) < 0)
				return -1;
			proven = true;
		}
		if (interrupted)
			return app_fail("interrupted");
		if (seconds_since(start) > timeout)
			return no_proof(side, "a probe got no answer there");
	}
	return 0;
}

int
probe_peer(struct session *session, struct side *side)
{
	struct probe p = { 0 };
	bool failed = open_probe(&p, &side->end) < 0 || connect_probe(&p, session, side) < 0 ||
		      exchange(&p, session, side) < 0;

	return close_probe(&p) < 0 || failed ? -1 : 0;
}
