/* SPDX-License-Identifier: BSD-3-Clause */
/* The client plans each size as a series of rounds; the server follows. */
#include "base/util.h"
#include "cycles.h"
#include "report.h"
#include "session.h"

#define ROUND "{sI sI sI}"
#define TALLY "{sI sI sI sf}"
#define WARM_UP_SECONDS 0.05
#define ROUND_SECONDS 0.5
#define STREAM_SECONDS 0.1 /* a round of session_stream(): how soon it shows and stops */
#define SHORTEST_ROUND_SECONDS 1e-12
#define LONGEST_ROUND_SECONDS 1e9
#define GROWTH 8	     /* of a round over the last, whose rate says little beyond that */
#define SETTLE_SECONDS 50e-6 /* for the server to get from sending "ready" into its loop */

/* One end's account of a round. */
struct tally {
	json_int_t completed;
	json_int_t received;
	json_int_t checked;
	double seconds;
};

static struct tally
tally_of(const struct traffic *t)
{
	uint64_t stopped = t->stopped ? t->stopped : cycles_now();

	return (struct tally){ (json_int_t)t->completed, (json_int_t)t->received,
			       (json_int_t)t->checked, cycles_to_seconds(stopped - t->started) };
}

static void
add_flow(struct result *result, struct flow *flow, const struct options *o,
	 const struct tally *sender, const struct tally *receiver)
{
	json_int_t arrived = o->op == OP_SEND ? receiver->received : sender->completed;

	flow->messages += (uint64_t)arrived;
	flow->seconds += sender->seconds;
	result->lost += (uint64_t)(sender->completed - arrived);
	result->checked += (uint64_t)sender->checked;
}

/* The peer's account goes into our results, so it must be possible. */
static int
take_tally(struct side *side, struct tally *peer)
{
	const json_int_t messages = (json_int_t)side->traffic.round.count * side->end.options->qps;
	const json_int_t due = side->end.serves ? messages : 0;

	if (control_take(&side->control, "tally", TALLY, "completed", &peer->completed, "received",
			 &peer->received, "checked", &peer->checked, "seconds",
			 &peer->seconds) < 0 ||
	    control_check("count of completions", peer->completed, due, due) < 0 ||
	    control_check("count of arrivals", peer->received, 0, messages) < 0 ||
	    control_check("count of checks", peer->checked, 0,
			  side->end.options->verify ? 2 * messages : 0) < 0)
		return -1;
	if (peer->seconds < 0 || peer->seconds > LONGEST_ROUND_SECONDS ||
	    (peer->seconds > 0 && peer->seconds < SHORTEST_ROUND_SECONDS))
		return app_fail("the peer's round cannot have taken %g s", peer->seconds);
	return 0;
}

/* Check the data, swap tallies, and add the round to @result as the first side sees it. */
static int
settle_round(struct session *session, struct result *result)
{
	const struct options *o = session->options;
	struct tally ours = tally_of(&session->sides->traffic), theirs = { 0 }, other;
	uint64_t lost = result->lost;

	FOR_EACH_SIDE(side, session) {
		if (o->verify && verify_round(&side->traffic) < 0)
			return -1;

		struct tally own = tally_of(&side->traffic);

		if (control_send(&side->control, "tally",
				 json_pack(TALLY, "completed", own.completed, "received",
					   own.received, "checked", own.checked, "seconds",
					   own.seconds)) < 0)
			return -1;
	}
	ours.checked = (json_int_t)session->sides->traffic.checked;
	FOR_EACH_SIDE(side, session)
		if (session_await(session, side) < 0 ||
		    take_tally(side, side == session->sides ? &theirs : &other) < 0)
			return -1;
	add_flow(result, &result->out, o, &ours, &theirs);
	add_flow(result, &result->back, o, &theirs, &ours);
	session->sides->traffic.started = 0;
	/* The receives of lost messages are still posted, and name this round's places. */
	if (result->lost != lost && session_connect(session) < 0)
		return -1;
	if (session->on_round)
		session->on_round(session, result);
	return 0;
}

static int
take_round(struct side *server, struct round *round)
{
	const struct options *o = server->end.options;
	json_int_t size, count, seed;

	if (control_take(&server->control, "round", ROUND, "size", &size, "count", &count, "seed",
			 &seed) < 0)
		return -1;
	if (size < (o->all_sizes ? 2 : o->size) || size > server->end.max_size || count < 1 ||
	    (o->iterations && (uint64_t)count > o->iterations) ||
	    (uint64_t)count > end_round_limit(&server->end, (uint32_t)size))
		return app_fail(
			"the client asked for %lld messages of %lld bytes, which do not fit", count,
			size);
	*round = (struct round){ (uint32_t)size, (uint64_t)count, (uint64_t)seed };
	return 0;
}

static int
prepare_server(struct session *session, struct side *server)
{
	struct round round;

	if (session_await(session, server) < 0 || take_round(server, &round) < 0 ||
	    traffic_prepare(&server->traffic, &round) < 0)
		return -1;
	return control_send(&server->control, "ready",
			    json_pack("{sb}", "last", session->stopping && *session->stopping));
}

static int
lead_round(struct session *session, uint64_t count, struct result *result)
{
	struct round round = { result->size, count, ++session->rounds };
	struct side *client = session->sides;
	int last = false;

	if (traffic_prepare(&client->traffic, &round) < 0 ||
	    control_send(&client->control, "round",
			 json_pack(ROUND, "size", (json_int_t)round.size, "count",
				   (json_int_t)count, "seed", (json_int_t)round.seed)) < 0)
		return -1;
	if (session->side_count == 2 && prepare_server(session, &session->sides[1]) < 0)
		return -1;
	if (session_take(session, client, "ready", "{s?b}", "last", &last) < 0)
		return -1;
	session->peer_stopping = last;
	for (uint64_t start = cycles_now();
	     session->options->latency && seconds_since(start) < SETTLE_SECONDS;)
		continue;
	return session_drive(session) < 0 ? -1 : settle_round(session, result);
}

static uint64_t
round_limit(const struct session *session, uint32_t size)
{
	const struct options *o = session->options;
	uint64_t limit = end_round_limit(&session->sides->end, size);

	if (session->peer_credits)
		limit = RTE_MIN(limit, (uint64_t)session->peer_credits);
	return o->iterations ? RTE_MIN(limit, o->iterations) : limit;
}

/* The length of a round that should take @wanted seconds, after one of @count took @taken. */
static uint64_t
next_count(uint64_t count, double taken, double wanted, uint64_t limit)
{
	double factor = RTE_MIN(wanted / taken, (double)GROWTH);

	return RTE_MIN((uint64_t)((double)count * factor) + 1, limit);
}

/* Run rounds for @seconds. @count is the first round's length, and becomes a next one's. */
static int
run_for(struct session *session, double seconds, uint64_t *count, struct result *result)
{
	uint64_t limit = round_limit(session, result->size), start = cycles_now();

	for (;;) {
		double before = result->out.seconds;

		if (lead_round(session, *count, result) < 0)
			return -1;
		session->measured = result->out.messages;

		double left = seconds - seconds_since(start);
		double next = RTE_MIN(left > 0 ? left : seconds, ROUND_SECONDS);

		*count = next_count(*count, result->out.seconds - before, next, limit);
		if (left < seconds / 20)
			return 0;
	}
}

static int
run_iterations(struct session *session, struct result *result)
{
	uint64_t limit = round_limit(session, result->size);

	for (uint64_t left = session->options->iterations; left > 0; left -= RTE_MIN(left, limit)) {
		if (lead_round(session, RTE_MIN(left, limit), result) < 0)
			return -1;
		session->measured = result->out.messages;
	}
	return 0;
}

/* Fault the pages in, train the caches and learn the rate. It is in proportion to the run. */
static int
warm_up(struct session *session, uint32_t size, uint64_t *count)
{
	const struct options *o = session->options;
	struct result ignored = { .size = size };
	uint64_t start = cycles_now();

	if (!o->iterations)
		return run_for(session, RTE_MIN(o->duration / 5, WARM_UP_SECONDS), count, &ignored);
	for (; *count <= round_limit(session, size) && seconds_since(start) < WARM_UP_SECONDS;
	     *count *= GROWTH)
		if (lead_round(session, *count, &ignored) < 0)
			return -1;
	return 0;
}

static int
publish(struct session *session, const struct result *result)
{
	const struct options *o = session->options;
	struct side *client = session->sides;
	json_auto_t *row = report_row(&client->end, result);
	int status = report_print(o, row);

	if (status == 0 && result->complete && !o->pair)
		status = control_send(&client->control, "row", json_pack("{sO}", "row", row));
	if (o->histogram)
		distribution_draw(o->json ? stderr : stdout, o, result->histogram);
	return status < 0 || app_flush() < 0 ? -1 : distribution_write(o, result);
}

static int
measure(struct session *session, uint32_t size)
{
	const struct options *o = session->options;
	struct traffic *t = &session->sides->traffic;
	struct result result = { .size = size, .histogram = t->histogram };
	uint64_t count = 1;

	session->size_started = 0;

	int status = warm_up(session, size, &count);

	traffic_forget(t);
	t->started = 0;
	session->measured = 0;
	session->size_started = cycles_now();
	if (status == 0)
		status = o->iterations ? run_iterations(session, &result)
				       : run_for(session, o->duration, &count, &result);

	/* A run that stops early still reports what had completed. */
	if (t->started) {
		result.out.messages += t->completed;
		result.out.seconds += tally_of(t).seconds;
	}
	result.complete = status == 0;
	result.errors = status < 0 && !interrupted;
	return publish(session, &result) < 0 ? -1 : status;
}

static int
lead(struct session *session)
{
	const struct options *o = session->options;

	if (distribution_write(o, NULL) < 0)
		return -1;
	if (!o->all_sizes)
		return measure(session, o->size);
	for (uint32_t size = 2; size <= session->max_size; size *= 2)
		if (measure(session, size) < 0)
			return -1;
	return 0;
}

static int
print_clients_row(struct session *session, struct side *server)
{
	json_auto_t *row = NULL;

	if (control_take(&server->control, "row", "{sO}", "row", &row) < 0)
		return -1;
	return report_check(&server->end, row) < 0 ? -1 : report_print(session->options, row);
}

static int
follow(struct session *session)
{
	struct side *server = session->sides;

	while (session_await(session, server) == 0) {
		struct result result = { 0 };

		if (control_has(&server->control, "bye"))
			return 0;
		if (control_has(&server->control, "row")) {
			if (print_clients_row(session, server) < 0)
				return -1;
		} else if (prepare_server(session, server) < 0 || session_drive(session) < 0 ||
			   settle_round(session, &result) < 0) {
			return -1;
		}
	}
	return -1;
}

static int
say_goodbye(struct session *session)
{
	FOR_EACH_SIDE(side, session)
		if (control_send(&side->control, "bye", json_object()) < 0)
			return -1;
	FOR_EACH_SIDE(side, session)
		if (session_take(session, side, "bye", "{}") < 0)
			return -1;
	return 0;
}

int
session_run(struct session *session)
{
	const struct end *end = &session->sides->end;

	if (session_greet(session) < 0 || session_connect(session) < 0)
		return -1;
	if ((end->client || !session->options->pair) && report_heading(end) < 0)
		return -1;
	return (end->client ? lead(session) : follow(session)) < 0 ? -1 : say_goodbye(session);
}

int
session_stream(struct session *session)
{
	const uint32_t size = session->options->size;
	uint64_t limit = round_limit(session, size), count = 1;

	if (!session->sides->end.client)
		return follow(session) < 0 ? -1 : say_goodbye(session);
	do {
		struct result result = { .size = size };

		if (lead_round(session, count, &result) < 0)
			return -1;
		count = next_count(count, result.out.seconds, STREAM_SECONDS, limit);
	} while (!*session->stopping && !session->peer_stopping);
	return say_goodbye(session);
}
