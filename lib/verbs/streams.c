/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A DCI's streams. Each is a DCI of the driver's that the application never sees. It follows its
 * owner from state to state, but fails alone. The owner sends nothing: it hands out the requests.
 */
#include "verbs/check.h"
#include "verbs/internal.h"

static int
refuse_stream(const struct plv_qp *qp, uint32_t stream)
{
	return plv_fail(EINVAL, "QP %u has no stream %u: it was made with %u (dci_streams)",
			qp->num, stream, qp->init.dci_streams);
}

/* Say in the owner's name why a request was not taken. */
static __attribute__((cold)) int
refuse_request(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	if (!plv_can_send(plv_load(&qp->state)))
		return plv_refuse_state(qp, "a send request");
	return wr->stream < qp->init.dci_streams ? (int)plv_check_send(qp, wr)
						 : refuse_stream(qp, wr->stream);
}

/* How many requests in a row, from the first, have one stream. */
static unsigned int
run_length(const struct plv_send_wr *wrs, unsigned int count)
{
	unsigned int length = 1;

	while (length < count && wrs[length].stream == wrs->stream)
		length++;
	return length;
}

static __rte_noinline int
post_runs(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	unsigned int posted = 0;

	while (posted < count) {
		const struct plv_send_wr *wr = &wrs[posted];
		const unsigned int run = run_length(wr, count - posted);
		struct plv_qp *stream =
			wr->stream < qp->init.dci_streams ? qp->streams[wr->stream] : NULL;
		const int taken = likely(stream) ? stream->post_send(stream, wr, run) : -EINVAL;

		if (unlikely(taken < 0))
			return plv_post_result(posted, refuse_request(qp, wr));
		posted += taken;
		if ((unsigned int)taken < run)
			break;
	}
	return (int)posted;
}

static int
post_to_streams(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	if (count != 1 || unlikely(wrs->stream >= qp->init.dci_streams))
		return post_runs(qp, wrs, count);

	struct plv_qp *stream = qp->streams[wrs->stream];
	const int taken = stream->post_send(stream, wrs, 1);

	return likely(taken >= 0) ? taken : refuse_request(qp, wrs);
}

int
plv_streams_room(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	if (!count)
		return 0;
	if (run_length(wrs, count) < count)
		return plv_fail(EINVAL, "the requests of a bulk post must be for one stream");
	if (wrs->stream >= qp->init.dci_streams)
		return refuse_stream(qp, wrs->stream);
	return (int)qp->pd->dev->ops->send_room(qp->streams[wrs->stream]);
}

void
plv_streams_destroy(struct plv_qp *qp)
{
	for (uint32_t i = 0; i < qp->init.dci_streams && qp->streams && qp->streams[i]; i++) {
		qp->pd->dev->ops->qp_destroy(qp->streams[i]);
		free(qp->streams[i]);
	}
	free((void *)qp->streams);
	qp->streams = NULL;
}

static int
add_stream(struct plv_qp *qp, struct plv_qp **place)
{
	const struct plv_ops *ops = qp->pd->dev->ops;
	struct plv_qp *stream =
		plv_object_alloc(ops->qp_size + PLV_ERROR_TEXT_SIZE, sizeof(*stream));

	if (!stream)
		return -ENOMEM;
	stream->owner = qp;
	stream->poller = qp->poller;
	stream->pd = qp->pd;
	stream->row = qp->row;
	stream->init = qp->init;
	stream->init.dci_streams = 0;
	stream->opcodes = qp->opcodes;
	stream->max_message = qp->max_message;

	const int err = ops->qp_create(stream);

	if (err)
		free(stream);
	else
		*place = stream;
	return err;
}

int
plv_streams_create(struct plv_qp *qp)
{
	qp->streams = (struct plv_qp **)calloc(qp->init.dci_streams, sizeof(*qp->streams));

	int err = qp->streams ? 0 : plv_fail(ENOMEM, "no memory for the QP's streams");

	for (uint32_t i = 0; i < qp->init.dci_streams && !err; i++)
		err = add_stream(qp, &qp->streams[i]);
	if (err)
		plv_streams_destroy(qp);
	qp->post_send = post_to_streams;
	return err;
}

/* The owner goes first, as its reset is what disowns their completions. */
static int
change_all(struct plv_qp *qp, const struct plv_qp_attr *next, uint64_t mask)
{
	int err = plv_qp_change(qp, next, mask);

	for (uint32_t i = 0; i < qp->init.dci_streams; i++) {
		struct plv_qp *stream = qp->streams[i];

		if (next->state == PLV_QPS_ERR)
			err = plv_qp_change(stream, next, mask) ?: err;
		else if (next->state == PLV_QPS_RESET || plv_load(&stream->state) != PLV_QPS_ERR)
			err = err ?: plv_qp_change(stream, next, mask);
	}
	return err;
}

int
plv_streams_change(struct plv_qp *qp, const struct plv_qp_attr *next, uint64_t mask)
{
	struct plv_qp_attr failed = qp->attr;
	const int err = change_all(qp, next, mask);

	/* Some may have changed and others not, so only ERR is true of them all. */
	failed.state = PLV_QPS_ERR;
	if (err && next->state != PLV_QPS_ERR)
		change_all(qp, &failed, PLV_QP_STATE);
	return err;
}

/* Through RESET to RTS, with the owner's attributes. */
static int
restart(struct plv_qp *stream)
{
	struct plv_qp_attr attr = stream->owner->attr;
	uint32_t from = PLV_QPS_ERR;
	int err = 0;

	for (attr.state = PLV_QPS_RESET; attr.state <= PLV_QPS_RTS && !err; from = attr.state++)
		err = plv_qp_change(stream, &attr, plv_required_mask(stream, from, attr.state));
	attr.state = PLV_QPS_ERR;
	if (err)
		plv_qp_change(stream, &attr, PLV_QP_STATE);
	return err;
}

int
plv_qp_reset_stream(struct plv_qp *qp, uint32_t stream)
{
	PLV_REQUIRE(qp);
	PLV_REQUIRE_OWNER(qp->pd->dev);
	if (stream >= qp->init.dci_streams)
		return refuse_stream(qp, stream);
	GUARD_POLLER(qp->poller);

	struct plv_qp *failed = qp->streams[stream];
	const uint32_t state = plv_load(&qp->state);

	if (state != PLV_QPS_RTS)
		return plv_fail(EINVAL, "QP %u is in state %s: only in RTS can a stream be reset",
				qp->num, plv_qp_state_name(state));
	if (plv_load(&failed->state) != PLV_QPS_ERR)
		return 0;
	if (qp->pd->dev->ops->send_room(failed) != qp->init.max_send_wr)
		return plv_fail(EBUSY, "stream %u of QP %u has completions left: poll them first",
				stream, qp->num);
	return restart(failed);
}
