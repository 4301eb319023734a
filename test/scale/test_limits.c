/* SPDX-License-Identifier: BSD-3-Clause */
/* Each limit of a device can be reached, and one more is refused by the limit's name. */
#include "support/test.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "pair.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define DESCRIPTORS_PER_POLLER 10
#define SHM_POLLERS 64
#define SHM_LINKS (SHM_POLLERS * SHM_POLLERS)

static const char *device;
static const struct plv_device_info *const info = &ends[0].info;
static char *memory; /* sparse, and longer than any message */

void
give_up(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprint_error(format, arguments);
	va_end(arguments);
	print_error("\n");
	fail();
	abort();
}

static int
set_up(void **state __attribute__((unused)))
{
	pair_open(device, 2048);
	return 0;
}

static int
tear_down(void **state __attribute__((unused)))
{
	pair_close();
	return 0;
}

static void
check_refused(int result, int error, const char *name, uint64_t limit)
{
	char number[32];

	snprintf(number, sizeof(number), " %" PRIu64, limit);
	require(result == -error, "one more than %s gave %d", name, result);
	require(strstr(plv_last_error(), name) && strstr(plv_last_error(), number),
		"'%s' does not name %s and%s", plv_last_error(), name, number);
}

static void
need(uint64_t capability, const char *what)
{
	if (!(info->capabilities & capability))
		skip_because("the device has no %s", what);
}

static void
need_descriptors(rlim_t count)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	if (limit.rlim_max < count + 200)
		skip_because("it needs more descriptors than ulimit -Hn allows");
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

/* The fixture has @had of them. Destroying one makes room for one. */
#define CHECK_COUNT(type, field, had, create, destroy)                                             \
	do {                                                                                       \
		const size_t room = info->field - (had);                                           \
		struct type **all = calloc(room + 1, sizeof(void *)), **made;                      \
                                                                                                   \
		assert_non_null(all);                                                              \
		for (made = all; made < all + room; made++)                                        \
			must(create);                                                              \
		check_refused(create, ENOSPC, #field, info->field);                                \
		made = all + room / 2;                                                             \
		must(destroy(*made));                                                              \
		must(create);                                                                      \
		for (size_t i = 0; i < room; i++)                                                  \
			must(destroy(all[i]));                                                     \
		free(all);                                                                         \
	} while (0)

TEST(pollers_stop_at_max_pollers)
{
	need_descriptors((rlim_t)info->max_pollers * DESCRIPTORS_PER_POLLER);
	CHECK_COUNT(plv_poller, max_pollers, 1, plv_poller_create(ends[0].device, NULL, made),
		    plv_poller_destroy);
}

TEST(pds_stop_at_max_pd)
{
	CHECK_COUNT(plv_pd, max_pd, 1, plv_pd_create(ends[0].device, made), plv_pd_destroy);
}

TEST(regions_stop_at_max_mr)
{
	CHECK_COUNT(plv_mr, max_mr, 0, plv_mr_reg(ends[0].pd, memory, 1, 0, made), plv_mr_dereg);
}

TEST(cqs_stop_at_max_cq)
{
	CHECK_COUNT(plv_cq, max_cq, 1,
		    plv_cq_create(ends[0].poller, PLV_SIZED(plv_cq_attr, .depth = 1), made),
		    plv_cq_destroy);
}

TEST(qps_stop_at_max_qp)
{
	const struct plv_qp_init *init =
		PLV_SIZED(plv_qp_init, .send_cq = ends[0].cq, .max_send_wr = 1, .max_recv_wr = 1);

	CHECK_COUNT(plv_qp, max_qp, 0, plv_qp_create(ends[0].pd, init, made), plv_qp_destroy);
}

TEST(srqs_stop_at_max_srq)
{
	const struct plv_srq_attr *attr = PLV_SIZED(plv_srq_attr, .max_wr = 1);

	need(PLV_CAP_SRQ, "SRQs");
	CHECK_COUNT(plv_srq, max_srq, 0, plv_srq_create(ends[0].pd, ends[0].poller, attr, made),
		    plv_srq_destroy);
}

static struct plv_gid
nth_group(uint32_t n)
{
	return (struct plv_gid){ { [10] = 0xff, 0xff, 239, 77, n >> 8, n } };
}

TEST(groups_stop_at_max_mcast_groups_and_max_mcast_qps)
{
	need(PLV_CAP_MULTICAST, "multicast");
	need_descriptors(info->max_mcast_groups);

	const struct plv_qp_init *init =
		PLV_SIZED(plv_qp_init, .type = PLV_QPT_UD, .send_cq = ends[0].cq, .max_send_wr = 1,
			  .max_recv_wr = 1);
	const uint32_t groups = info->max_mcast_groups, members = info->max_mcast_qps;
	const struct plv_gid first = nth_group(0), extra = nth_group(groups);
	struct plv_qp *qps[members + 1];
	struct plv_gid group;

	for (uint32_t i = 0; i <= members; i++)
		must(plv_qp_create(ends[0].pd, init, &qps[i]));
	for (uint32_t n = 0; n < groups; n++) {
		group = nth_group(n);
		must(plv_mcast_attach(qps[0], &group));
	}
	check_refused(plv_mcast_attach(qps[0], &extra), ENOSPC, "max_mcast_groups", groups);
	for (uint32_t i = 1; i < members; i++)
		must(plv_mcast_attach(qps[i], &first));
	check_refused(plv_mcast_attach(qps[members], &first), ENOSPC, "max_mcast_qps", members);
	for (uint32_t n = 0; n < groups; n++) {
		group = nth_group(n);
		must(plv_mcast_detach(qps[0], &group));
	}
	must(plv_mcast_attach(qps[0], &extra) ?: plv_mcast_detach(qps[0], &extra));
	must(plv_mcast_attach(qps[members], &first));
	for (uint32_t i = 0; i <= members; i++)
		must((i ? plv_mcast_detach(qps[i], &first) : 0) ?: plv_qp_destroy(qps[i]));
}

TEST(address_handles_stop_at_max_ah)
{
	struct plv_port_info port = { .size = sizeof(port) };

	need(PLV_CAP_UD, "datagrams");
	must(plv_port_query(ends[0].device, &port));
	CHECK_COUNT(plv_ah, max_ah, 0,
		    plv_ah_create(ends[0].pd, &(struct plv_av){ .dgid = port.gids[0] }, made),
		    plv_ah_destroy);
}

/* @create makes `made` with the size `n`. */
#define CHECK_SIZE(type, field, create, destroy)                                                   \
	do {                                                                                       \
		uint32_t n = info->field;                                                          \
		struct type *made;                                                                 \
                                                                                                   \
		must(create);                                                                      \
		must(destroy(made));                                                               \
		n++;                                                                               \
		check_refused(create, EINVAL, #field, info->field);                                \
		n = UINT32_MAX;                                                                    \
		check_refused(create, EINVAL, #field, info->field);                                \
	} while (0)

#define CHECK_QP_SIZE(field)                                                                       \
	CHECK_SIZE(plv_qp, field,                                                                  \
		   plv_qp_create(ends[0].pd,                                                       \
				 PLV_SIZED(plv_qp_init, .send_cq = ends[0].cq, .field = n),        \
				 &made),                                                           \
		   plv_qp_destroy)

TEST(queues_stop_at_their_greatest_depths)
{
	CHECK_QP_SIZE(max_send_wr);
	CHECK_QP_SIZE(max_recv_wr);
	CHECK_SIZE(plv_cq, max_cq_depth,
		   plv_cq_create(ends[0].poller, PLV_SIZED(plv_cq_attr, .depth = n), &made),
		   plv_cq_destroy);
}

TEST(requests_stop_at_their_most_pieces_and_inline_bytes)
{
	CHECK_QP_SIZE(max_send_sge);
	CHECK_QP_SIZE(max_recv_sge);
	CHECK_QP_SIZE(max_inline);
}

TEST(an_srq_stops_at_the_limits_of_a_receive_queue)
{
	struct plv_srq_attr *attr = PLV_SIZED(plv_srq_attr, .max_wr = info->max_recv_wr + 1,
					      .max_sge = info->max_recv_sge);
	struct plv_srq *srq;

	need(PLV_CAP_SRQ, "SRQs");
	check_refused(plv_srq_create(ends[0].pd, ends[0].poller, attr, &srq), EINVAL, "max_wr",
		      info->max_recv_wr);
	attr->max_wr--;
	must(plv_srq_create(ends[0].pd, ends[0].poller, attr, &srq) ?: plv_srq_destroy(srq));
	attr->max_sge++;
	check_refused(plv_srq_create(ends[0].pd, ends[0].poller, attr, &srq), EINVAL, "max_sge",
		      info->max_recv_sge);
}

TEST(a_fast_region_stops_at_max_fast_reg_pages)
{
	CHECK_SIZE(plv_mr, max_fast_reg_pages, plv_mr_alloc(ends[0].pd, n, &made), plv_mr_dereg);
}

/* No address space has room for one of that size. */
TEST(a_region_above_max_mr_size_is_refused)
{
	struct plv_mr *mr;

	check_refused(plv_mr_reg(ends[0].pd, memory, info->max_mr_size + 1, 0, &mr), EINVAL,
		      "max_mr_size", info->max_mr_size);
}

static int
post_pieces(struct plv_qp *qp, uint8_t opcode, uint32_t count, uint32_t length)
{
	struct plv_sge sges[UINT8_MAX];

	for (uint32_t i = 0; i < count; i++)
		sges[i] = (struct plv_sge){ .addr = (uintptr_t)memory, .length = length };
	return plv_post_send(
		qp, &(struct plv_send_wr){ .opcode = opcode, .sg_list = sges, .num_sge = count },
		1);
}

/* The last request is taken, and fails only for its key. */
TEST(a_post_stops_at_max_message_size_and_max_read_sge)
{
	const uint32_t most = info->max_message_size;
	struct plv_endpoint record;
	struct plv_qp *qp;

	must(plv_qp_create(
		ends[0].pd,
		PLV_SIZED(plv_qp_init, .send_cq = ends[0].cq, .max_send_sge = info->max_send_sge),
		&qp));
	must(plv_qp_export(qp, &record));
	must(plv_qp_connect(qp, &record));
	check_refused(post_pieces(qp, PLV_WR_READ, info->max_read_sge + 1, 1), EINVAL,
		      "max_read_sge", info->max_read_sge);
	check_refused(post_pieces(qp, PLV_WR_WRITE, 1, most + 1), EMSGSIZE, "max_message_size",
		      most);
	/* A sum that is 0 in 32 bits. */
	check_refused(post_pieces(qp, PLV_WR_WRITE, 4, GIB), EMSGSIZE, "max_message_size", most);
	assert_int_equal(post_pieces(qp, PLV_WR_WRITE, 1, most), 1);
	await_completions(1, false);
	must(plv_qp_destroy(qp));
}

TEST(a_datagram_stops_at_the_path_mtu)
{
	struct plv_endpoint_info own = { .size = sizeof(own) };
	struct plv_sge sge = { .addr = (uintptr_t)memory };
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND, .sg_list = &sge, .num_sge = 1 };
	struct plv_endpoint record;
	struct plv_qp *qp;

	need(PLV_CAP_UD, "datagrams");
	must(plv_qp_create(ends[0].pd,
			   PLV_SIZED(plv_qp_init, .type = PLV_QPT_UD, .send_cq = ends[0].cq), &qp));
	must(plv_qp_export(qp, &record) ?: plv_endpoint_parse(&record, &own));
	must(plv_qp_connect(qp, NULL) ?: plv_ah_create(ends[0].pd, &own.av, &wr.ah));
	sge.length = own.path_mtu + 1;
	check_refused(plv_post_send(qp, &wr, 1), EMSGSIZE, "path_mtu", own.path_mtu);
	must(plv_qp_destroy(qp) ?: plv_ah_destroy(wr.ah));
}

TEST(reads_in_flight_stop_at_max_rd_atomic)
{
	struct plv_endpoint_info own = { .size = sizeof(own) };
	struct plv_endpoint record;
	struct plv_qp *qp;

	must(plv_qp_create(ends[0].pd, PLV_SIZED(plv_qp_init, .send_cq = ends[0].cq), &qp));
	must(plv_qp_export(qp, &record) ?: plv_endpoint_parse(&record, &own));

	struct plv_qp_attr *attr =
		PLV_SIZED(plv_qp_attr, .state = PLV_QPS_RTR, .av = own.av, .path_mtu = own.path_mtu,
			  .dest_qpn = own.qp_num, .max_dest_rd_atomic = info->max_rd_atomic + 1,
			  .max_rd_atomic = info->max_rd_atomic + 1);
	uint64_t mask = PLV_QP_STATE | PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_DEST_QPN |
			PLV_QP_RQ_PSN | PLV_QP_MAX_DEST_RD_ATOMIC | PLV_QP_MIN_RNR_TIMER;

	check_refused(plv_qp_modify(qp, attr, mask), EINVAL, "rd_atomic", info->max_rd_atomic);
	attr->max_dest_rd_atomic--;
	must(plv_qp_modify(qp, attr, mask));
	attr->state = PLV_QPS_RTS;
	mask = PLV_QP_STATE | PLV_QP_SQ_PSN | PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT |
	       PLV_QP_RNR_RETRY | PLV_QP_MAX_RD_ATOMIC;
	check_refused(plv_qp_modify(qp, attr, mask), EINVAL, "max_rd_atomic", info->max_rd_atomic);
	attr->max_rd_atomic--;
	must(plv_qp_modify(qp, attr, mask));
	must(plv_qp_destroy(qp));
}

struct station {
	struct plv_poller *poller;
	struct plv_cq *cq;
};

static struct plv_qp *
exported_qp(const struct end *end, const struct station *at, struct plv_endpoint *record)
{
	struct plv_qp *qp;

	must(plv_qp_create(
		end->pd,
		PLV_SIZED(plv_qp_init, .send_cq = at->cq, .max_send_wr = 1, .max_recv_wr = 1),
		&qp));
	must(plv_qp_export(qp, record));
	return qp;
}

/* Every poller of one device links to every poller of another. A third device is too late. */
TEST(an_shm_device_stops_at_4096_links)
{
	static struct plv_qp *qps[SHM_POLLERS + SHM_LINKS];
	struct station stations[2][SHM_POLLERS];
	struct plv_endpoint targets[SHM_POLLERS], record;
	struct end third;
	size_t count = 0;

	if (!device_is(device, "shm"))
		skip_because("only shm has links");
	need_descriptors(3ul * SHM_LINKS);
	if (proc_number("/proc/meminfo", "MemAvailable:") * KIB < GIB)
		skip_because("it needs 1 GiB of free memory");
	for (int side = 0; side < 2; side++) {
		stations[side][0] = (struct station){ ends[side].poller, ends[side].cq };
		for (struct station *s = &stations[side][1]; s < stations[side] + SHM_POLLERS; s++)
			must(plv_poller_create(ends[side].device, NULL, &s->poller)
				     ?: plv_cq_create(s->poller, NULL, &s->cq));
	}
	for (int i = 0; i < SHM_POLLERS; i++)
		qps[count++] = exported_qp(&ends[1], &stations[1][i], &targets[i]);
	for (int i = 0; i < SHM_LINKS; i++) {
		qps[count] = exported_qp(&ends[0], &stations[0][i / SHM_POLLERS], &record);
		must(plv_qp_connect(qps[count++], &targets[i % SHM_POLLERS]));
	}
	end_open(&third, device, 0, 0, 0);

	struct plv_qp *late = exported_qp(&third, &(struct station){ .cq = third.cq }, &record);

	check_refused(plv_qp_connect(late, &targets[0]), ENOSPC, "links", (uint64_t)SHM_LINKS);
	must(plv_qp_destroy(late));
	end_close(&third);
	while (count)
		must(plv_qp_destroy(qps[--count]));
	for (int side = 0; side < 2; side++)
		for (struct station *s = &stations[side][1]; s < stations[side] + SHM_POLLERS; s++)
			must(plv_cq_destroy(s->cq) ?: plv_poller_destroy(s->poller));
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(pollers_stop_at_max_pollers),
		PAIR_TEST(pds_stop_at_max_pd),
		PAIR_TEST(regions_stop_at_max_mr),
		PAIR_TEST(cqs_stop_at_max_cq),
		PAIR_TEST(qps_stop_at_max_qp),
		PAIR_TEST(srqs_stop_at_max_srq),
		PAIR_TEST(groups_stop_at_max_mcast_groups_and_max_mcast_qps),
		PAIR_TEST(address_handles_stop_at_max_ah),
		PAIR_TEST(queues_stop_at_their_greatest_depths),
		PAIR_TEST(requests_stop_at_their_most_pieces_and_inline_bytes),
		PAIR_TEST(an_srq_stops_at_the_limits_of_a_receive_queue),
		PAIR_TEST(a_fast_region_stops_at_max_fast_reg_pages),
		PAIR_TEST(a_region_above_max_mr_size_is_refused),
		PAIR_TEST(a_post_stops_at_max_message_size_and_max_read_sge),
		PAIR_TEST(a_datagram_stops_at_the_path_mtu),
		PAIR_TEST(reads_in_flight_stop_at_max_rd_atomic),
		PAIR_TEST(an_shm_device_stops_at_4096_links),
	};

	if (argc != 2) {
		fprintf(stderr, "Usage: test_limits DEVICE\n");
		return 2;
	}
	device = argv[1];
	memory = map_sparse(4 * GIB);
	plv_log_set_sink(fail_on_complaint, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
