/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Either end of rping's exchange, on the public API:
 *
 *	rping_peer DEVICE server|client ADDRESS:PORT COUNT SIZE
 *
 * In each ping the client offers a buffer of text, which the server reads, and then
 * another, into which the server writes that text. The server answers each offer when done.
 *
 * A COUNT of 0 makes only a look-up in the UDP port space, as `udaddy -C 0` does.
 */
#include <endian.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pollverbs.h>

#define MAX_SIZE 65536
#define TIMEOUT_MS 60000
#define ACK_TIMEOUT 19 /* 2 s: the peer may be an emulated machine */

#define must(call) ((call) < 0 ? errx(1, "%s: %s", #call, plv_last_error()) : (void)0)

/* Big-endian. */
struct offer {
	uint64_t address;
	uint32_t rkey;
	uint32_t size;
};

static struct {
	struct offer sent, received;
	char source[MAX_SIZE], sink[MAX_SIZE];
} memory;

static struct plv_poller *poller;
static struct plv_cq *send_cq, *recv_cq;
static struct plv_qp *qp;
static struct plv_mr *mr;

static struct plv_wc
complete(struct plv_cq *cq)
{
	struct plv_wc wc;

	while (plv_cq_poll(cq, &wc, 1) != 1) {
		must(plv_cq_arm(cq, 0));
		must(plv_poller_wait(poller, NULL, TIMEOUT_MS));
	}
	if (wc.status != PLV_WC_SUCCESS)
		errx(1, "a request failed: %s", plv_wc_status_name(wc.status));
	return wc;
}

static void
post_receive(void)
{
	struct plv_sge sge = { (uintptr_t)&memory.received, sizeof(struct offer), plv_mr_lkey(mr) };
	struct plv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };

	must(plv_post_recv(qp, &wr, 1));
}

static struct offer
receive(void)
{
	if (complete(recv_cq).byte_len != sizeof(struct offer))
		errx(1, "the peer's message is no offer");

	struct offer offer = memory.received;

	post_receive();
	return offer;
}

static void
execute(enum plv_wr_opcode opcode, void *local, uint32_t size, struct offer remote)
{
	struct plv_sge sge = { (uintptr_t)local, size, plv_mr_lkey(mr) };
	struct plv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = opcode,
				  .flags = PLV_SEND_SIGNALED,
				  .remote_addr = be64toh(remote.address),
				  .rkey = be32toh(remote.rkey) };

	must(plv_post_send(qp, &wr, 1));
	complete(send_cq);
}

static void
send_offer(const char *buffer, uint32_t size)
{
	memory.sent = (struct offer){ htobe64((uintptr_t)buffer), htobe32(plv_mr_rkey(mr)),
				      htobe32(size) };
	execute(PLV_WR_SEND, &memory.sent, sizeof(memory.sent), memory.sent);
}

static void
ping(unsigned int number, uint32_t size)
{
	for (uint32_t i = 0; i < size; i++)
		memory.source[i] = (char)('a' + (number + i) % 26);
	memory.source[size - 1] = '\0';
	send_offer(memory.source, size);
	receive();
	send_offer(memory.sink, size);
	receive();
	if (memcmp(memory.source, memory.sink, size) != 0)
		errx(1, "ping %u came back changed", number);
}

static void
pong(uint32_t size)
{
	execute(PLV_WR_READ, memory.sink, size, receive());
	send_offer(NULL, 0);
	execute(PLV_WR_WRITE, memory.sink, size, receive());
	send_offer(NULL, 0);
}

static struct plv_cm *
open_device(const char *name, enum plv_qp_type type)
{
	const uint32_t access =
		PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_READ | PLV_ACCESS_REMOTE_WRITE;
	struct plv_qp_init init = { .size = sizeof(init), .type = type };
	struct plv_endpoint unused;
	struct plv_device *device;
	struct plv_pd *pd;
	struct plv_cm *cm;

	must(plv_device_open(name, &device));
	must(plv_poller_create(device, NULL, &poller));
	must(plv_cm_create(device, poller, &cm));
	must(plv_pd_create(device, &pd));
	must(plv_mr_reg(pd, &memory, sizeof(memory), access, &mr));
	must(plv_cq_create(poller, NULL, &send_cq));
	must(plv_cq_create(poller, NULL, &recv_cq));
	init.send_cq = send_cq;
	init.recv_cq = recv_cq;
	must(plv_qp_create(pd, &init, &qp));
	must(plv_qp_export(qp, &unused));
	post_receive();
	return cm;
}

static void
report(struct plv_cm *cm, struct plv_cm_id *id, unsigned long count)
{
	struct plv_cm_info info = { .size = sizeof(info) };
	struct plv_cm_event event;

	if (!count) {
		must(plv_cm_query(id, &info));
		printf("looked up: QP %u, Q_Key %#x\n", info.peer_qpn, info.peer_qkey);
		return;
	}
	must(plv_cm_wait(cm, id, &event, TIMEOUT_MS));
	printf("%lu pings, then %s\n", count,
	       event.type == PLV_CM_EVENT_DISCONNECTED ? "disconnected" : "another event");
}

int
main(int argc, char **argv)
{
	const unsigned long size = argc == 6 ? strtoul(argv[5], NULL, 10) : 0;

	if (!size || size > MAX_SIZE)
		errx(2, "usage: rping_peer DEVICE server|client ADDRESS:PORT COUNT SIZE");

	const unsigned long count = strtoul(argv[4], NULL, 10);
	struct plv_cm *cm = open_device(argv[1], count ? PLV_QPT_RC : PLV_QPT_UD);
	struct plv_cm_param param = { .size = sizeof(param),
				      .qp = qp,
				      .timeout_ms = TIMEOUT_MS,
				      .ack_timeout = ACK_TIMEOUT };
	struct plv_cm_id *listener = NULL, *id;
	struct plv_cm_addr local;

	if (strcmp(argv[2], "server") == 0) {
		must(plv_cm_addr_parse(argv[3], &local));
		must(plv_cm_bind(cm, count ? PLV_CM_TCP : PLV_CM_UDP, &local, &listener));
		must(plv_cm_listen(listener, 0));
		warnx("listening");
		must(plv_cm_answer(listener, &param, &id));
		for (unsigned long i = 0; i < count; i++)
			pong(size);
	} else {
		must(plv_cm_dial(cm, argv[3], &param, &id));
		for (unsigned long i = 0; i < count; i++)
			ping(i, size);
		must(plv_cm_disconnect(id));
	}
	report(cm, id, count);
	must(plv_cm_close(id));
	must(plv_cm_close(listener));
	must(plv_cm_destroy(cm));
	return 0;
}
