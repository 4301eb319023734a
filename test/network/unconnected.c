/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: unconnected DEVICE                    echoes datagrams and has a DCT; prints both numbers
 *        unconnected DEVICE UD DCT ADDRESS...  calls both at each address in turn, from one UD QP
 *                                              and one DCI; prints where each echo came from
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include <pollverbs.h>

#define DEADLINE_MS 30000
#define ROUNDS 40 /* enough for the senders to ask for credits */
#define LENGTH 1024
#define KEY 77
#define MUST(call) ((call) >= 0 ? (void)0 : errx(1, "%s: %s", #call, plv_last_error()))

static struct plv_device *dev;
static struct plv_pd *pd;
static struct plv_cq *sends, *receives;
static struct plv_qp *ud;
static struct plv_mr *mr;
static uint8_t buffer[PLV_GRH_SIZE + LENGTH];

static struct plv_wc
await(struct plv_cq *cq)
{
	struct plv_wc wc;

	MUST(plv_cq_wait(cq, &wc, 1, DEADLINE_MS));
	if (wc.status != PLV_WC_SUCCESS)
		errx(1, "a request failed: %s", plv_wc_status_name(wc.status));
	return wc;
}

static void
expect_datagram(void)
{
	const struct plv_sge sge = { (uintptr_t)buffer, sizeof(buffer), plv_mr_lkey(mr) };

	MUST(plv_post_recv(ud, &(struct plv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, 1));
}

/* A datagram, or from a DCI an empty WRITE. */
static void
send_to(struct plv_qp *qp, const struct plv_av *av, uint32_t qpn)
{
	static const uint8_t data[LENGTH];
	struct plv_send_wr wr = { .sg_list = &(struct plv_sge){ (uintptr_t)data, LENGTH, 0 },
				  .num_sge = qp == ud,
				  .opcode = qp == ud ? PLV_WR_SEND : PLV_WR_WRITE,
				  .flags = PLV_SEND_SIGNALED | PLV_SEND_INLINE,
				  .remote_qpn = qpn,
				  .remote_qkey = 1u << 31,
				  .dc_key = KEY };

	MUST(plv_ah_create(pd, av, &wr.ah));
	MUST(plv_post_send(qp, &wr, 1));
	await(sends);
	MUST(plv_ah_destroy(wr.ah));
}

static struct plv_qp *
qp_new(enum plv_qp_type type, struct plv_srq *srq)
{
	struct plv_qp *qp;

	MUST(plv_qp_create(pd,
			   PLV_SIZED(plv_qp_init, .type = type, .send_cq = sends,
				     .recv_cq = receives, .srq = srq,
				     .max_inline = srq ? 0 : LENGTH, .dc_key = srq ? KEY : 0),
			   &qp));
	MUST(plv_qp_connect(qp, NULL));
	return qp;
}

static void
serve(struct plv_poller *poller)
{
	struct plv_srq *srq;
	struct plv_av back;

	MUST(plv_srq_create(pd, poller, NULL, &srq));
	printf("%u %u\n", plv_qp_num(ud), plv_qp_num(qp_new(PLV_QPT_DCT, srq)));
	for (fflush(stdout);;) {
		const uint32_t caller = await(receives).src_qp;

		MUST(plv_av_from_grh(dev, buffer, &back));
		expect_datagram();
		send_to(ud, &back, caller);
	}
}

static void
call(struct plv_qp *dci, const char *address, uint32_t ud_qpn, uint32_t dct_qpn)
{
	char text[PLV_GID_TEXT_SIZE];
	struct plv_av av = { 0 }, back;

	MUST(plv_gid_parse(address, &av.dgid));
	for (int i = 0; i < ROUNDS; i++) {
		send_to(ud, &av, ud_qpn);
		await(receives);
		MUST(plv_av_from_grh(dev, buffer, &back));
		expect_datagram();
	}
	send_to(dci, &av, dct_qpn);
	puts(plv_gid_format(&back.dgid, text));
}

int
main(int argc, char **argv)
{
	struct plv_poller *poller;

	MUST(plv_device_open(argv[1], &dev));
	MUST(plv_poller_create(dev, NULL, &poller));
	MUST(plv_pd_create(dev, &pd));
	MUST(plv_cq_create(poller, NULL, &sends));
	MUST(plv_cq_create(poller, NULL, &receives));
	MUST(plv_mr_reg(pd, buffer, sizeof(buffer), PLV_ACCESS_LOCAL_WRITE, &mr));
	ud = qp_new(PLV_QPT_UD, NULL);
	expect_datagram();
	if (argc == 2)
		serve(poller);

	struct plv_qp *dci = qp_new(PLV_QPT_DCI, NULL);

	for (int i = 4; i < argc; i++)
		call(dci, argv[i], strtoul(argv[2], NULL, 10), strtoul(argv[3], NULL, 10));
	return 0;
}
