/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two hubs in one thread, which sleeps only on their descriptors, and streams of messages whose
 * lengths and bytes follow from their numbers.
 */
#ifndef PLV_TEST_CHANNEL_ENDS_H
#define PLV_TEST_CHANNEL_ENDS_H

#include <errno.h>

#include <pollverbs.h>

#include "base/util.h"
#include "support/test.h"

#define PORT 7471
#define PATIENCE_MS 60000
#define LONGEST 300000

/* The last byte of each one's address. */
enum host {
	SERVER = 1,
	CLIENT,
	THIRD,
};

/* One end of a channel. Every message, gap and count that it gets is checked. */
struct end {
	struct plv_channel *channel;
	struct end *next;
	uint64_t out_stream, in_stream;
	uint32_t fixed_length; /* 0 for all kinds */
	uint64_t to_send;      /* pump() sends until `offered` reaches this */
	uint64_t offered, skipped, taken;
	uint64_t received, missed, readies;
	uint64_t hold_at; /* hold when this many have been received, and one more comes */
	bool is_open, is_blocked, is_held, has_ended;
	int status;
	char cause[256];
};

extern const char *device_kind, *network;
extern struct plv_hub *hubs[THIRD];
extern struct end *last_accepted;

#define must(call) assert_ok(call, #call)
void assert_ok(int result, const char *text);
uint32_t random_below(uint32_t limit);
const char *device_of(enum host host);
const char *address_of(enum host host);

void open_hub(enum host host, struct plv_hub_attr attr);
int close_hub(enum host host, int timeout_ms);
int open_hubs(void **state);
int close_hubs(void **state);

struct end *dial(enum host from, const char *peer);
/* From the client to the server, with a stream of its own each way. */
void connect_ends(struct end **client, struct end **server);
void close_end(struct end *end);

/* Offer the next message, by copy or by claim. */
int offer(struct end *end, uint32_t flags);
/* Send what the ends have to, then take one event or sleep. */
void pump(uint64_t deadline);

#define pump_until(condition)                                                                      \
	for (const uint64_t deadline = plv_now_ns() + PATIENCE_MS * PLV_MS; !(condition);)         \
	pump(deadline)

/* Some messages go there and back on a new channel. */
void check_hubs_work(void);

#define CASE(name) cmocka_unit_test_setup_teardown(name, open_hubs, close_hubs)

int run_messages(void);
int run_deaths(void);
int run_rogues(void);
int be_victim(const char *ledger);

#endif
