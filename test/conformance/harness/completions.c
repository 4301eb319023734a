/* SPDX-License-Identifier: BSD-3-Clause */
/* Awaiting completions and asynchronous events. */
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>

#include "objects.h"
#include "runner.h"

/* Events that have been read from the device, for both ends if they share it. */
static pthread_mutex_t events_lock = PTHREAD_MUTEX_INITIALIZER;
static struct plv_event events[256];
static size_t event_count;

void
check_completion(const struct plv_wc *wc, uint64_t id, int status)
{
	static const uint8_t zeros[sizeof(wc->reserved)];
	bool is_error = wc->status != PLV_WC_SUCCESS && wc->status != PLV_WC_WR_FLUSH_ERR;
	bool matches = status == SOME_ERROR ? is_error : wc->status == status;

	if (is_linuxs() && status != PLV_WC_SUCCESS && status != PLV_WC_WR_FLUSH_ERR)
		matches = wc->status != PLV_WC_SUCCESS ||
			  (is_standard_iwarp() && wc->opcode <= PLV_WC_WRITE &&
			   status != PLV_WC_LOC_ACCESS_ERR);
	if (wc->wr_id != id || !matches)
		fail_test("expected request %" PRIu64 " with '%s', got %" PRIu64
			  " with '%s' (vendor code %#x)",
			  id, status == SOME_ERROR ? "an error" : plv_wc_status_name(status),
			  wc->wr_id, plv_wc_status_name(wc->status), wc->vendor_err);
	if (wc->status == PLV_WC_SUCCESS)
		check(!memcmp(wc->reserved, zeros, sizeof(zeros)));
}

struct plv_wc
await_completion(struct plv_cq *cq, uint64_t id, int status)
{
	struct wait wait = { 0 };
	struct plv_wc wc;
	int polled;

	memset(&wc, BLANK, sizeof(wc));
	while ((polled = plv_cq_poll(cq, &wc, 1)) == 0)
		keep_waiting(&wait, "a completion");
	check_eq(polled, 1);
	check_completion(&wc, id, status);
	return wc;
}

void
check_cq_stays_empty(struct plv_cq *cq)
{
	struct plv_wc wc;
	int polled;

	linger();
	polled = plv_cq_poll(cq, &wc, 1);
	if (polled > 0)
		fail_test("request %" PRIu64 " completed with '%s'; none should have", wc.wr_id,
			  plv_wc_status_name(wc.status));
	check_eq(polled, 0);
}

bool
take_event(enum plv_event_type type, const void *object, struct plv_event *event)
{
	bool found = false;

	pthread_mutex_lock(&events_lock);
	while (event_count < COUNT(events) &&
	       plv_device_next_event(self.dev, &events[event_count]) == 1)
		event_count++;
	for (size_t i = 0; i < event_count && !found; i++) {
		found = events[i].type == type && events[i].object == object;
		if (found) {
			*event = events[i];
			events[i] = events[--event_count];
		}
	}
	pthread_mutex_unlock(&events_lock);
	return found;
}

struct plv_event
await_event(enum plv_event_type type, const void *object)
{
	struct wait wait = { 0 };
	struct plv_event event;

	while (!take_event(type, object, &event))
		keep_waiting(&wait, plv_event_name(type));
	return event;
}

void
forget_events(const void *object)
{
	pthread_mutex_lock(&events_lock);
	for (size_t i = event_count; i-- > 0;)
		if (events[i].object == object)
			events[i] = events[--event_count];
	pthread_mutex_unlock(&events_lock);
}

bool
is_readable(int fd, int timeout_ms)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };

	return poll(&entry, 1, timeout_ms) == 1 && (entry.revents & POLLIN);
}

uint64_t
counter(const char *name)
{
	struct plv_counter counters[256];
	int count = plv_device_counters(self.dev, counters, COUNT(counters));

	for (int i = 0; i < MIN(count, (int)COUNT(counters)); i++)
		if (!strcmp(counters[i].name, name))
			return counters[i].value;
	fail_test("the device has no counter %s", name);
}
