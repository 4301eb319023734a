/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One end of a CM connection, on the API of the first release. Usage: cm-peer DEVICE STEP...
 * A step is NAME or NAME=VALUE from the table at the end. Each prints its name when it is done.
 */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pollverbs.h>

#define DEADLINE_MS 20000
#define MESSAGE_SIZE 10000 /* several packets */
#define MAX_COUNTERS 256

static const char dialer_greeting[] = "from the dialer", listener_greeting[] = "from the listener";

static struct plv_device *device;
static struct plv_cq *send_cq, *recv_cq;
static struct plv_mr *mr;
static struct plv_cm *cm;
static struct plv_cm_id *listener, *id;
static struct plv_cm_param param = { .size = sizeof(param), .timeout_ms = DEADLINE_MS };
static struct {
	uint8_t out[MESSAGE_SIZE], in[MESSAGE_SIZE];
} memory;
static unsigned int sent, received;

static int
check(int result)
{
	if (result < 0)
		errx(1, "%s", plv_last_error());
	return result;
}

static void
open_device(const char *name)
{
	struct plv_poller *poller;
	struct plv_pd *pd;

	check(plv_device_open(name, &device));
	check(plv_poller_create(device, NULL, &poller));
	check(plv_pd_create(device, &pd));
	check(plv_cq_create(poller, NULL, &send_cq));
	check(plv_cq_create(poller, NULL, &recv_cq));
	check(plv_mr_reg(pd, &memory, sizeof(memory), PLV_ACCESS_LOCAL_WRITE, &mr));
	check(plv_qp_create(pd, PLV_SIZED(plv_qp_init, .send_cq = send_cq, .recv_cq = recv_cq),
			    &param.qp));
	check(plv_cm_create(device, poller, &cm));
}

static void
post_receive(void)
{
	struct plv_sge room = { (uintptr_t)memory.in, MESSAGE_SIZE, plv_mr_lkey(mr) };

	check(plv_post_recv(param.qp, &(struct plv_recv_wr){ .sg_list = &room, .num_sge = 1 }, 1));
}

static void
complete(struct plv_cq *cq, const char *what)
{
	struct plv_wc wc;

	check(plv_cq_wait(cq, &wc, 1, DEADLINE_MS));
	if (wc.status != PLV_WC_SUCCESS)
		errx(1, "a %s has failed: %s", what, plv_wc_status_name(wc.status));
}

static uint8_t
pattern(unsigned int message, size_t offset)
{
	return (message + offset) % 251;
}

static void
send_message(void)
{
	struct plv_sge data = { (uintptr_t)memory.out, MESSAGE_SIZE, plv_mr_lkey(mr) };
	struct plv_send_wr wr = {
		.sg_list = &data,
		.num_sge = 1,
		.opcode = PLV_WR_SEND,
		.flags = PLV_SEND_SIGNALED,
	};

	for (size_t i = 0; i < MESSAGE_SIZE; i++)
		memory.out[i] = pattern(sent, i);
	sent++;
	check(plv_post_send(param.qp, &wr, 1));
	complete(send_cq, "SEND");
}

static void
receive_message(void)
{
	complete(recv_cq, "receive");
	for (size_t i = 0; i < MESSAGE_SIZE; i++)
		if (memory.in[i] != pattern(received, i))
			errx(1, "byte %zu of message %u is wrong", i, received);
	received++;
	post_receive();
}

static void
greet_with(const char *greeting)
{
	param.private_data = greeting;
	param.private_data_len = strlen(greeting) + 1;
}

static void
begin_connection(const char *greeting)
{
	struct plv_cm_info info = { .size = sizeof(info) };

	check(plv_cm_query(id, &info));
	if (memcmp(info.private_data, greeting, strlen(greeting) + 1) != 0)
		errx(1, "the peer's private data is wrong");
	post_receive();
}

static void
step_listen(const char *address)
{
	struct plv_cm_addr local;

	check(plv_cm_addr_parse(address, &local));
	check(plv_cm_bind(cm, PLV_CM_TCP, &local, &listener));
	check(plv_cm_listen(listener, 0));
}

static void
step_accept(const char *unused)
{
	(void)unused;
	greet_with(listener_greeting);
	check(plv_cm_answer(listener, &param, &id));
	begin_connection(dialer_greeting);
}

static void
step_dial(const char *address)
{
	greet_with(dialer_greeting);
	check(plv_cm_dial(cm, address, &param, &id));
	begin_connection(listener_greeting);
}

static void
step_ask(const char *unused)
{
	(void)unused;
	send_message();
	receive_message();
}

static void
step_answer(const char *unused)
{
	(void)unused;
	receive_message();
	send_message();
}

/* Serve the CM, which must have nothing to tell. */
static void
step_serve(const char *ms)
{
	struct plv_cm_event event;
	int result = plv_cm_wait(cm, NULL, &event, strtol(ms, NULL, 10));

	if (result == -ETIMEDOUT)
		return;
	check(result);
	errx(1, "an idle connection gave event %u", event.type);
}

/* Stay out of the library. */
static void
step_sleep(const char *ms)
{
	usleep(strtol(ms, NULL, 10) * 1000);
}

static void
step_counters(const char *unused)
{
	struct plv_counter counters[2 * MAX_COUNTERS];
	int count = check(plv_device_counters(device, counters, MAX_COUNTERS));

	(void)unused;
	if (count > MAX_COUNTERS)
		errx(1, "the device has %d counters: raise MAX_COUNTERS", count);
	count += check(plv_cm_counters(cm, counters + count, MAX_COUNTERS));
	for (int i = 0; i < count; i++)
		printf("%s=%" PRIu64 " ", counters[i].name, counters[i].value);
}

static void
step_disconnect(const char *unused)
{
	(void)unused;
	check(plv_cm_disconnect(id));
}

/* Wait for the connection to end, which flushes the receive. */
static void
step_end(const char *unused)
{
	struct plv_cm_event event;
	struct plv_wc wc;

	(void)unused;
	check(plv_cm_wait(cm, NULL, &event, DEADLINE_MS));
	if (event.type != PLV_CM_EVENT_DISCONNECTED || event.id != id || event.status)
		errx(1, "event %u with status %d, not DISCONNECTED", event.type, event.status);
	check(plv_cq_wait(recv_cq, &wc, 1, DEADLINE_MS));
	if (wc.status != PLV_WC_WR_FLUSH_ERR)
		errx(1, "the last receive ended with %s", plv_wc_status_name(wc.status));
	check(plv_cm_close(id));
	if (listener)
		check(plv_cm_close(listener));
	check(plv_cm_destroy(cm));
}

#ifdef HAS_KEEP_ALIVE
static void
step_keep_alive(const char *ms)
{
	param.keep_alive_ms = strtol(ms, NULL, 10);
}
#endif

static const struct step {
	const char *name;
	void (*run)(const char *value);
} steps[] = {
	{ "listen", step_listen },
	{ "accept", step_accept },
	{ "dial", step_dial },
	{ "ask", step_ask },
	{ "answer", step_answer },
	{ "serve", step_serve },
	{ "sleep", step_sleep },
	{ "counters", step_counters },
	{ "disconnect", step_disconnect },
	{ "end", step_end },
#ifdef HAS_KEEP_ALIVE
	{ "keep-alive", step_keep_alive },
#endif
	{ NULL, NULL },
};

int
main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: cm-peer DEVICE STEP...");
	setlinebuf(stdout);
	open_device(argv[1]);
	for (int i = 2; i < argc; i++) {
		char *value = argv[i];
		const char *name = strsep(&value, "=");
		const struct step *step = steps;

		while (step->name && strcmp(step->name, name) != 0)
			step++;
		if (!step->name)
			errx(2, "no step '%s'", name);
		step->run(value ? value : "");
		puts(name);
	}
	return 0;
}
