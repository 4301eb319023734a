/* SPDX-License-Identifier: BSD-3-Clause */
/* One end: its device, and the set-up and clean-up around each test. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "objects.h"
#include "runner.h"
#include "support/lacks.h"

_Thread_local struct end self;

static _Thread_local const struct test *current;
static _Thread_local struct plv_cq *idle_cq;

/* The thread that runs a PLV_POLLER_EXTERNAL poller. */
static _Thread_local struct engine {
	pthread_t thread;
	struct plv_poller *poller;
	atomic_bool stop;
} engine;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char first_complaint[400];
static char qp_failures[32][512];
static unsigned int qp_failure_count;

static const char *const capability_names[] = {
	"atomics",
	"UC",
	"UD",
	"GSI QP",
	"SRQ",
	"fast registration",
	"SQD state",
	"promise of order",
	"CQ overflow detection",
	"exact statuses",
	"offload",
	"QP reuse",
	"DC",
	"TID RDMA",
	"errors that spare the QP",
	"multicast",
	"memory windows",
	"on-demand paging",
	"timestamps",
	"SRQ resizing",
	"allocators",
};

static void
log_sink(void *context, enum plv_log_level level, const char *text)
{
	(void)context;
	pthread_mutex_lock(&log_lock);
	if (level == PLV_LOG_INFO && strncmp(text, "QP ", 3) == 0)
		snprintf(qp_failures[qp_failure_count++ % 32], sizeof(*qp_failures), "%s", text);
	else if (level <= PLV_LOG_WARNING && !first_complaint[0])
		snprintf(first_complaint, sizeof(first_complaint), "%s", text);
	pthread_mutex_unlock(&log_lock);
}

unsigned int
logged_failures(const char *words)
{
	unsigned int count = 0;

	pthread_mutex_lock(&log_lock);
	for (unsigned int i = 0; i < 32; i++)
		count += strstr(qp_failures[i], words) != NULL;
	pthread_mutex_unlock(&log_lock);
	return count;
}

void
forget_logged_failures(void)
{
	pthread_mutex_lock(&log_lock);
	memset(qp_failures, 0, sizeof(qp_failures));
	pthread_mutex_unlock(&log_lock);
}

void
watch_log(void)
{
	plv_log_set_sink(log_sink, NULL);
}

static void
check_log(void)
{
	char text[sizeof(first_complaint)];

	pthread_mutex_lock(&log_lock);
	memcpy(text, first_complaint, sizeof(text));
	first_complaint[0] = '\0';
	pthread_mutex_unlock(&log_lock);
	if (text[0] && !current->may_log)
		fail_test("the library logged: %s", text);
}

static bool
owns_device(void)
{
	return self.is_requester || !options.shared;
}

void
device_open(void)
{
	struct plv_device *theirs;

	if (owns_device())
		check_ok(plv_device_open(options.devices[!self.is_requester], &self.dev));
	theirs = self.dev;
	exchange(&theirs);
	if (!owns_device())
		self.dev = theirs;
	self.info = (struct plv_device_info){ .size = sizeof(self.info) };
	check_ok(plv_device_query(self.dev, &self.info));
}

void
device_close(void)
{
	struct plv_device *dev = self.dev;

	self.dev = NULL;
	if (owns_device())
		check_ok(plv_device_close(dev));
}

static void *
run_engine(void *argument)
{
	struct engine *own = argument;

	while (!atomic_load(&own->stop))
		if (plv_poller_progress(own->poller) <= 0)
			usleep(10);
	return NULL;
}

bool
serve(void)
{
	bool worked = self.second_poller && plv_poller_progress(self.second_poller) > 0;

	return (self.poller && !engine.poller && plv_poller_progress(self.poller) > 0) || worked;
}

/*
 * A polling thread's accesses and the test's are often ordered by way of the other process, which
 * ThreadSanitizer cannot see. Arming a CQ excludes that thread, and so shows it the same order.
 */
void
show_order_to_sanitizer(void)
{
#ifdef __SANITIZE_THREAD__
	if (idle_cq)
		check_ok(plv_cq_arm(idle_cq, 0));
#endif
}

static bool
link_is_up(void)
{
	self.port = (struct plv_port_info){ .size = sizeof(self.port) };
	check_ok(plv_port_query(self.dev, &self.port));
	return self.port.link_up;
}

static void
set_up(void)
{
	struct plv_poller_attr attr = {
		.size = sizeof(attr),
		.mode = options.poller_mode,
		.flags = options.poller_flags | current->poller_flags,
	};

	self.poller = poller_new(&attr);
	if (attr.mode == PLV_POLLER_EXTERNAL) {
		engine.poller = self.poller;
		engine.stop = false;
		check_ok(pthread_create(&engine.thread, NULL, run_engine, &engine));
	}
	wait_until(link_is_up());
	self.pd = pd_new();
	self.send_cq = cq_new(0);
	self.recv_cq = cq_new(0);
	idle_cq = cq_new(1);
}

static void
tear_down(void)
{
	if (engine.poller) {
		engine.stop = true;
		pthread_join(engine.thread, NULL);
		engine.poller = NULL;
	}
	self.poller = self.second_poller = NULL;
	idle_cq = NULL;
	destroy_all();
}

void
reopen_device(void)
{
	barrier();
	tear_down();
	barrier();
	device_close();
	barrier();
	device_open();
	set_up();
}

static void
run_body(void)
{
	uint64_t lacking = current->needs & ~self.info.capabilities;

	if (lacking)
		skip_test("the device has no %s", capability_names[__builtin_ctzll(lacking)]);
	if (current->needs & PLV_CAP_ON_DEMAND && lacks_process_vm())
		skip_test("%s", lacks_process_vm());
	if (current->needs & PLV_CAP_MULTICAST && is_udp() && lacks_udp_groups())
		skip_test("%s", lacks_udp_groups());
	if (current->enforced & self.info.unenforced_attrs)
		skip_test("the device cannot enforce the QP attribute under test");
	if (current->alone && !self.is_requester)
		return;
	check(self.dev);
	set_up();
	current->body();
}

bool
run_at_this_end(const struct test *test, struct verdict *verdict)
{
	struct verdict theirs;

	current = test;
	*verdict = (struct verdict){ .outcome = PASSED };
	attempt(test, run_body, verdict);
	peer_finish(verdict->outcome == PASSED);
	attempt(test, tear_down, verdict);
	if (!self.is_requester) {
		attempt(test, check_log, verdict);
		return peer_send(verdict, sizeof(*verdict));
	}
	if (!peer_receive(&theirs, sizeof(theirs)))
		return false;
	verdict_merge(verdict, &theirs);
	attempt(test, check_log, verdict);
	return true;
}
