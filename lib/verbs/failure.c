/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A failure as a sentence: what failed, why, and the remedy. Others read these in the log and in
 * the status table, so none has a key, a memory address or a wr_id, which may be an address.
 */
#include "verbs/failure.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/probe.h"
#include "verbs/internal.h"

/* When a host dies, thousands of QPs may fail together. */
#define LOG_BURST 10
#define LOG_INTERVAL_NS (6 * PLV_SECOND)

struct sentence {
	char text[PLV_ERROR_TEXT_SIZE];
};

static __attribute__((format(printf, 2, 3))) void
say(struct sentence *sentence, const char *format, ...)
{
	const size_t used = strlen(sentence->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(sentence->text + used, sizeof(sentence->text) - used, format, arguments);
	va_end(arguments);
}

static const char *
right_name(uint32_t rights)
{
	return rights & PLV_ACCESS_REMOTE_ATOMIC  ? "PLV_ACCESS_REMOTE_ATOMIC"
	       : rights & PLV_ACCESS_REMOTE_READ  ? "PLV_ACCESS_REMOTE_READ"
	       : rights & PLV_ACCESS_REMOTE_WRITE ? "PLV_ACCESS_REMOTE_WRITE"
	       : rights				  ? "PLV_ACCESS_LOCAL_WRITE"
						  : "the right for it";
}

static void
say_subject(struct sentence *s, const struct plv_failure *f)
{
	static const char *const subjects[] = {
		[PLV_FAILED_REQUEST] = "request",
		[PLV_FAILED_RECEIVE] = "receive",
		[PLV_FAILED_PEER_REQUEST] = "request",
		[PLV_FAILED_QP] = "connection",
	};
	const bool is_inbound =
		f->subject == PLV_FAILED_RECEIVE || f->subject == PLV_FAILED_PEER_REQUEST;
	char peer[PLV_GID_TEXT_SIZE];

	if (f->subject == PLV_FAILED_QP)
		say(s, f->peer ? "the connection" : "the QP");
	else
		say(s, "a %s", f->operation ?: subjects[f->subject]);
	if (f->length)
		say(s, " of %" PRIu64 " byte%s", f->length, f->length == 1 ? "" : "s");
	if (f->peer)
		say(s, " %s QP %u of %s", is_inbound ? "from" : "to", f->peer_qpn,
		    plv_gid_format(f->peer, peer));
	say(s, f->subject == PLV_FAILED_PEER_REQUEST ? " was refused" : " failed");
	if (f->subject <= PLV_FAILED_RECEIVE)
		say(s, " with %s", plv_wc_status_name(f->status));
	say(s, ": ");
}

static void
say_key_fault(struct sentence *s, const struct plv_failure *f)
{
	const struct plv_bad_access *access = &f->access;
	char key[32] = "its key";

	if (access->piece)
		snprintf(key, sizeof(key), "the lkey of sg_list[%u]", access->piece - 1);
	else if (access->rights & PLV_ACCESS_REMOTE)
		snprintf(key, sizeof(key), "its rkey");
	switch (access->fault) {
	case PLV_KEY_UNKNOWN:
		say(s,
		    "%s names no valid region; use the region's current key, and keep it "
		    "registered "
		    "and mapped until the request completes",
		    key);
		break;
	case PLV_KEY_BOUNDS:
		if (access->starts_inside)
			say(s, "%" PRIu64 " bytes at offset %" PRIu64 " overrun", access->length,
			    access->offset);
		else
			say(s, "its range is not within");
		say(s, " the region");
		if (access->region_length)
			say(s, " of %" PRIu64 " bytes", access->region_length);
		say(s, " that %s names; correct the address or the length, or register more", key);
		break;
	case PLV_KEY_RIGHTS:
		say(s, "the region that %s names lacks %s; register it with that right", key,
		    right_name(access->rights));
		break;
	case PLV_KEY_PD:
		say(s, "the region that %s names is in another PD; register it in the QP's", key);
		break;
	default:
		say(s,
		    "the memory that %s names cannot be reached; keep it mapped, with the rights "
		    "that it was registered for",
		    key);
	}
}

static void
say_silence(struct sentence *s, const struct plv_qp *qp)
{
	const bool is_known =
		qp && !(qp->pd->dev->info.unenforced_attrs & PLV_QP_TIMEOUT) && qp->attr.timeout;

	if (is_known)
		say(s, "the peer was silent for %.1f ms (timeout %u, retry_count %u)",
		    (double)(UINT64_C(4096) << qp->attr.timeout) * (qp->attr.retry_count + 1) /
			    PLV_MS,
		    qp->attr.timeout, qp->attr.retry_count);
	else
		say(s, "the peer was silent until the retries ran out");
	say(s, "; check that it runs and can be reached, and that its QP is connected to this one");
	if (is_known)
		say(s, ", or raise timeout");
}

static const char *
usual_cause(const struct plv_failure *f)
{
	const bool is_receive = f->subject == PLV_FAILED_RECEIVE;

	if (f->status == PLV_WC_GENERAL_ERR && f->vendor_err == PLV_VENDOR_INJECTED)
		return "it had PLV_SEND_INJECT_ERROR; the QP goes on";
	if (f->status == PLV_WC_GENERAL_ERR && f->vendor_err == PLV_VENDOR_FRAME_REFUSED)
		return "its packets are larger than the link now takes; raise the link's MTU, or "
		       "connect again with a smaller path_mtu";
	switch (f->status) {
	case PLV_WC_LOC_LEN_ERR:
		return is_receive ? "the message is longer than the receive; post larger receives"
				  : "it is longer than the QP allows; send less at a time";
	case PLV_WC_LOC_QP_OP_ERR:
		return "the device found it malformed; check its opcode, flags and pieces";
	case PLV_WC_LOC_PROT_ERR:
	case PLV_WC_LOC_ACCESS_ERR:
		return "a key, range or right of its memory is wrong; check that each piece lies "
		       "in "
		       "a region of the QP's PD that has the rights for it";
	case PLV_WC_MW_BIND_ERR:
		return "the bind breaks a rule; check the window's type and key, that it shares a "
		       "PD "
		       "with the QP and the region, and the region's range and PLV_ACCESS_MW_BIND";
	case PLV_WC_BAD_RESP_ERR:
		return "the peer's answer does not fit the request; check that both QPs have one "
		       "path_mtu, and are connected to each other";
	case PLV_WC_REM_INV_REQ_ERR:
		return is_receive || f->subject == PLV_FAILED_PEER_REQUEST
			       ? "the peer's packets break the protocol; check that both QPs have "
				 "one path_mtu, and that atomics are aligned to 8 bytes"
			       : "the peer found it invalid; check that the peer's receives are "
				 "large "
				 "enough, that its QP's access allows this, and that atomics are "
				 "aligned to 8 bytes";
	case PLV_WC_REM_ACCESS_ERR:
		return "the peer refused its key, range or right; a pollverbs peer says which in "
		       "its "
		       "log and in plv-info --pid";
	case PLV_WC_REM_OP_ERR:
		return "the peer could not complete it; look there for a receive with a bad key, "
		       "or "
		       "a CQ that has overflowed";
	case PLV_WC_RNR_RETRY_EXC_ERR:
		return "the peer posted no receive before rnr_retry ran out; post receives sooner, "
		       "or set rnr_retry to 7 to wait for ever";
	default:
		return NULL;
	}
}

/* `qp` may be NULL. */
static void
compose(struct sentence *s, const struct plv_qp *qp, struct plv_failure failure)
{
	const struct plv_failure *f = &failure;
	const char *why = f->why ?: usual_cause(f);

	/* Unlike the QP's attributes, its row changes only under event_lock. */
	if (qp && !f->peer && qp->row->peer_qpn) {
		failure.peer = &qp->row->peer;
		failure.peer_qpn = qp->row->peer_qpn;
	}
	say_subject(s, f);
	if (f->access.fault)
		say_key_fault(s, f);
	else if (why)
		say(s, "%s", why);
	else if (f->status == PLV_WC_RETRY_EXC_ERR)
		say_silence(s, qp);
	else
		say(s, "the device gives only its code %#x; look at its counters and its peer",
		    f->vendor_err);
}

enum logging {
	LOG_NOTHING,
	LOG_LINE,
	LOG_LAST_LINE, /* for now */
};

/* A leaky bucket. Under event_lock. */
static enum logging
admit_to_log(struct plv_device *dev)
{
	const uint64_t now = plv_now_ns(), limit = now + (LOG_BURST - 1) * LOG_INTERVAL_NS;
	const uint64_t empty_at = RTE_MAX(dev->log_empty_at, now);

	if (empty_at > limit)
		return LOG_NOTHING;
	dev->log_empty_at = empty_at + LOG_INTERVAL_NS;
	return dev->log_empty_at > limit ? LOG_LAST_LINE : LOG_LINE;
}

static enum logging
record(struct plv_qp *qp, const struct plv_failure *f, struct sentence *sentence)
{
	struct plv_device *dev = qp->pd->dev;
	struct plv_last_failure *last = &(qp->owner ?: qp)->failure;
	const bool is_asked_for = f->vendor_err == PLV_VENDOR_INJECTED;

	GUARD_ROW(dev, qp->row);
	compose(sentence, qp, *f);

	const bool is_news = !last->is_logged && !f->may_be_normal && !is_asked_for;

	memcpy(qp->row->error, sentence->text, sizeof(qp->row->error));
	qp->row->error_time = plv_clock_ns(CLOCK_REALTIME);
	plv_tally(&qp->row->stats[PLV_STAT_ERRORS], 1);
	*last = (struct plv_last_failure){
		.wr_id = f->wr_id,
		.status = f->subject <= PLV_FAILED_RECEIVE ? f->status : PLV_WC_SUCCESS,
		.is_fatal = !plv_failure_spares_qp(f->status, f->vendor_err),
		.is_logged = last->is_logged || is_news,
	};
	if (qp->owner) {
		qp->failure = *last;
		memcpy(plv_stream_error(qp), sentence->text, sizeof(sentence->text));
	}
	return is_news && dev->logs_failures ? admit_to_log(dev) : LOG_NOTHING;
}

void
plv_qp_note_failure(struct plv_qp *qp, const struct plv_failure *failure)
{
	const uint32_t num = (qp->owner ?: qp)->num;
	const char *device = qp->pd->dev->info.name;
	struct sentence sentence = { "" };

	if (failure->status == PLV_WC_WR_FLUSH_ERR)
		return;

	const enum logging logging = record(qp, failure, &sentence);

	PLV_PROBE(qp_error, num, failure->status, (const char *)sentence.text);
	if (logging != LOG_NOTHING)
		plv_log_notice("QP %u on %s: %s", num, device, sentence.text);
	if (logging == LOG_LAST_LINE)
		plv_log_notice(
			"QP errors on %s are now too many to log each: plv-info --pid %d shows all",
			device, plv_pid);
}

void
plv_qp_pass_on(struct plv_qp *qp, enum plv_event_type type)
{
	struct plv_failure failure = { .subject = PLV_FAILED_PEER_REQUEST };

	if (type == PLV_EVENT_QP_ACCESS_ERR)
		failure.why = "the card refused its rkey, range or right";
	else if (type == PLV_EVENT_QP_REQ_ERR)
		failure.why = "the card found it invalid";
	else
		failure = (struct plv_failure){ .subject = PLV_FAILED_QP, .may_be_normal = true };
	if (failure.why || type == PLV_EVENT_QP_FATAL)
		plv_qp_note_failure(qp, &failure);
	/* It may have been reset since, so the card is asked. */
	if (type != PLV_EVENT_COMM_EST)
		qp->pd->dev->ops->qp_refresh(qp);
	if (!qp->owner)
		plv_raise_event(qp->pd->dev, type, qp, 0);
}

void
plv_qp_note_silence(struct plv_qp *qp, uint64_t ns)
{
	struct sentence why = { "" };

	say(&why,
	    "the peer was silent for %" PRIu64
	    " ms; check that it runs and can be reached, or raise keep_alive_ms",
	    ns / PLV_MS);
	plv_qp_note_failure(qp, &(struct plv_failure){ .subject = PLV_FAILED_QP, .why = why.text });
}

struct plv_failure
plv_failure_of(const struct plv_wc *wc)
{
	return (struct plv_failure){
		.subject = wc->opcode & PLV_WC_RECV ? PLV_FAILED_RECEIVE : PLV_FAILED_REQUEST,
		.status = wc->status,
		.vendor_err = wc->vendor_err,
		.wr_id = wc->wr_id,
	};
}

static bool
is_about(struct plv_last_failure failure, const struct plv_wc *wc)
{
	return wc->status == failure.status && wc->wr_id == failure.wr_id;
}

/* How many failed streams may be behind a completion, which names none. `found` is one of them. */
static uint32_t
suspect_streams(const struct plv_qp *qp, const struct plv_wc *wc, struct plv_qp **found)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < qp->init.dci_streams; i++) {
		struct plv_qp *stream = qp->streams[i];

		if (stream->failure.is_fatal &&
		    (wc->status == PLV_WC_WR_FLUSH_ERR || is_about(stream->failure, wc))) {
			*found = stream;
			count++;
		}
	}
	return count;
}

/* Append the QP's last error, or that of the stream behind `wc`, if given. Say which that is. */
static struct plv_last_failure
recall(struct plv_qp *qp, const struct plv_wc *wc, struct sentence *sentence)
{
	struct plv_qp *stream = NULL;

	/* In a child of fork() the lock may be held, and the row may have become another's. */
	if (!qp || qp->pd->dev->owner != plv_pid)
		return (struct plv_last_failure){ 0 };
	GUARD_MUTEX(&qp->pd->dev->event_lock);

	const uint32_t suspects = wc && wc->status ? suspect_streams(qp, wc, &stream) : 0;

	if (suspects > 1 && wc->status == PLV_WC_WR_FLUSH_ERR)
		say(sentence,
		    "its stream is one of %u that have failed; that stream's error completion has "
		    "the cause, and plv_qp_reset_stream() starts it again",
		    suspects);
	else
		say(sentence, "%.*s", PLV_ERROR_TEXT_SIZE - 1,
		    stream ? plv_stream_error(stream) : qp->row->error);
	return (stream ?: qp)->failure;
}

const char *
plv_qp_last_error(struct plv_qp *qp)
{
	struct sentence sentence = { "" };

	recall(qp, NULL, &sentence);
	plv_set_error("%s", sentence.text);
	return plv_last_error();
}

const char *
plv_wc_explain(struct plv_qp *qp, const struct plv_wc *wc)
{
	struct sentence recorded = { "" }, usual = { "" };
	const struct plv_last_failure last = recall(qp, wc, &recorded);

	if (wc->status == PLV_WC_SUCCESS) {
		plv_set_error("the request succeeded");
	} else if (wc->status == PLV_WC_WR_FLUSH_ERR && last.is_fatal) {
		plv_set_error("flushed, because %s", recorded.text);
	} else if (wc->status == PLV_WC_WR_FLUSH_ERR) {
		plv_set_error(
			"flushed, because QP %u is in ERR after %s; connect a new QP, or reset "
			"this one",
			wc->qp_num,
			qp ? "a disconnection or plv_qp_modify()"
			   : "a disconnection or an earlier error");
	} else if (is_about(last, wc)) {
		plv_set_error("%s", recorded.text);
	} else {
		compose(&usual, qp, plv_failure_of(wc));
		plv_set_error("%s", usual.text);
	}
	return plv_last_error();
}
