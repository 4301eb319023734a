/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: eth-host DEVICE
 * Serves a device from a poller that sleeps, and answers each line of input with one:
 *   port           link state, link MTU, path MTU and MAC address
 *   mtu BYTES      the result of setting it
 *   event          the next event, waiting for it
 *   counter NAME   its value
 *   join GROUP     "ok", once its QP is attached; and so with leave
 *   send ADDRESS   the status of one datagram with "hello" in it
 */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pollverbs.h>

#define DEADLINE_MS 20000
#define MUST(call) ((call) >= 0 ? (void)0 : errx(1, "%s: %s", #call, plv_last_error()))

static struct plv_device *dev;
static struct plv_poller *poller;
static struct plv_pd *pd;
static struct plv_cq *cq;
static struct plv_qp *qp;

static void
show_port(void)
{
	struct plv_port_info port = { .size = sizeof(port) };

	MUST(plv_port_query(dev, &port));
	printf("%u %u %u ", port.link_up, port.link_mtu, port.path_mtu);
	for (size_t i = 0; i < sizeof(port.mac); i++)
		printf("%02x%c", port.mac[i], i + 1 < sizeof(port.mac) ? ':' : '\n');
}

static void
show_event(void)
{
	struct pollfd readable = { plv_device_event_fd(dev), POLLIN, 0 };
	struct plv_event event;

	if (poll(&readable, 1, DEADLINE_MS) != 1 || plv_device_next_event(dev, &event) != 1)
		errx(1, "no event came");
	printf("%u\n", event.type);
}

static void
show_counter(const char *name)
{
	struct plv_counter counters[128];
	int i = plv_device_counters(dev, counters, 128);

	while (i-- > 0 && strcmp(counters[i].name, name) != 0)
		continue;
	if (i < 0)
		errx(1, "there is no counter %s", name);
	printf("%llu\n", (unsigned long long)counters[i].value);
}

static void
send_to(const char *address)
{
	struct plv_sge sge = { .addr = (uintptr_t) "hello", .length = 5 };
	struct plv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = PLV_WR_SEND,
				  .flags = PLV_SEND_SIGNALED | PLV_SEND_INLINE,
				  .remote_qpn = 2 };
	struct plv_av av = { .sl = 3 };
	struct plv_wc wc;

	MUST(plv_gid_parse(address, &av.dgid));
	MUST(plv_ah_create(pd, &av, &wr.ah));
	MUST(plv_cq_arm(cq, 0));
	MUST(plv_post_send(qp, &wr, 1) - 1);
	MUST(plv_poller_wait(poller, NULL, DEADLINE_MS));
	MUST(plv_cq_poll(cq, &wc, 1) - 1);
	MUST(plv_ah_destroy(wr.ah));
	printf("%u\n", wc.status);
}

static void
change_group(int (*change)(struct plv_qp *qp, const struct plv_gid *group), const char *address)
{
	struct plv_gid group;

	MUST(plv_gid_parse(address, &group));
	MUST(change(qp, &group));
	puts("ok");
}

int
main(int argc, char **argv)
{
	struct plv_poller_attr attr = { .size = sizeof(attr), .mode = PLV_POLLER_CORE };
	struct plv_qp_init init = { .size = sizeof(init), .type = PLV_QPT_UD };
	struct plv_endpoint endpoint;
	char line[128];

	if (argc != 2)
		errx(2, "usage: %s DEVICE", argv[0]);
	setlinebuf(stdout);
	MUST(plv_device_open(argv[1], &dev));
	MUST(plv_poller_create(dev, &attr, &poller));
	MUST(plv_pd_create(dev, &pd));
	MUST(plv_cq_create(poller, NULL, &cq));
	init.send_cq = cq;
	MUST(plv_qp_create(pd, &init, &qp));
	MUST(plv_qp_export(qp, &endpoint));
	MUST(plv_qp_connect(qp, NULL));
	while (fgets(line, sizeof(line), stdin)) {
		const char *command = strtok(line, " \n") ?: "",
			   *argument = strtok(NULL, " \n") ?: "";

		if (strcmp(command, "port") == 0)
			show_port();
		else if (strcmp(command, "event") == 0)
			show_event();
		else if (strcmp(command, "counter") == 0)
			show_counter(argument);
		else if (strcmp(command, "send") == 0)
			send_to(argument);
		else if (strcmp(command, "join") == 0)
			change_group(plv_mcast_attach, argument);
		else if (strcmp(command, "leave") == 0)
			change_group(plv_mcast_detach, argument);
		else if (strcmp(command, "mtu") == 0)
			puts(plv_port_set_mtu(dev, strtoul(argument, NULL, 10)) ? plv_last_error()
										: "ok");
		else
			errx(2, "no command \"%s\"", command);
	}
	MUST(plv_qp_destroy(qp));
	MUST(plv_cq_destroy(cq));
	MUST(plv_pd_destroy(pd));
	MUST(plv_poller_destroy(poller));
	MUST(plv_device_close(dev));
	return 0;
}
