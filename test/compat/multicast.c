/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Multicast through librdmacm alone.
 *
 * Usage: compat-multicast ADDRESS GROUP [send [stay]|receive]
 * Without a role it checks the calls and their events. With one it is an end of checked traffic.
 * With `stay`, a sender that has succeeded waits to be killed.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#include "behaviour.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define GRH 40
#define DATAGRAMS 20
#define LONGEST 1000
#define MULTICAST_QPN 0xffffff

#define assert_fails(call, code)                                                                   \
	do {                                                                                       \
		assert_int_equal(call, -1);                                                        \
		assert_int_equal(errno, code);                                                     \
	} while (0)

static struct sockaddr *address, *group;
static union ibv_gid group_gid;
static struct rdma_event_channel *channel;
static uint8_t slots[DATAGRAMS + 1][GRH + LONGEST];
static struct ibv_mr *mr;

static struct rdma_cm_event *
expect(struct rdma_event_channel *from, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	assert_true(is_readable(from->fd, TIMEOUT_MS));
	assert_ok(rdma_get_cm_event(from, &event));
	assert_string_equal(rdma_event_str(event->event), rdma_event_str(type));
	return event;
}

static struct rdma_cm_id *
new_member(struct rdma_event_channel *events)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_UD,
					 .cap = { DATAGRAMS, DATAGRAMS, 1, 1, 0 } };
	struct rdma_cm_id *id;

	assert_ok(rdma_create_id(events, &id, NULL, RDMA_PS_UDP));
	assert_ok(rdma_bind_addr(id, address));
	assert_ok(rdma_create_qp(id, NULL, &attr));
	mr = mr ?: ibv_reg_mr(id->pd, slots, sizeof(slots), IBV_ACCESS_LOCAL_WRITE);
	assert_non_null(mr);
	return id;
}

/* rdma_destroy_qp() would hide that the QP is still attached. */
static void
destroy_member(struct rdma_cm_id *id)
{
	assert_int_equal(ibv_detach_mcast(id->qp, &group_gid, 0), EINVAL);
	rdma_destroy_qp(id);
	assert_ok(rdma_destroy_id(id));
}

static int
join_as(struct rdma_cm_id *id, uint32_t flags, uint32_t mask)
{
	struct rdma_cm_join_mc_attr_ex attr = { mask, flags, group };

	return rdma_join_multicast_ex(id, &attr, &channel);
}

static struct rdma_ud_param
join(struct rdma_cm_id *id, uint32_t flags)
{
	assert_ok(join_as(id, flags, RDMA_CM_JOIN_MC_ATTR_RESERVED - 1));

	struct rdma_cm_event *event = expect(channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	const struct rdma_ud_param param = event->param.ud;

	assert_true(event->id == id && !event->listen_id && !event->status);
	assert_ok(rdma_ack_cm_event(event));
	return param;
}

TEST(event_describes_the_group_and_attaches_the_qp)
{
	struct rdma_cm_id *id = new_member(channel);
	const struct rdma_ud_param param = join(id, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	const struct ibv_ah_attr *ah = &param.ah_attr;

	assert_true(param.private_data == &channel && !param.private_data_len);
	assert_true(param.qp_num == MULTICAST_QPN && param.qkey == RDMA_UDP_QKEY);
	assert_true(ah->is_global && ah->port_num == 1 && !ah->dlid && !ah->sl);
	assert_true(ah->grh.hop_limit == 64 && !ah->grh.traffic_class && !ah->grh.flow_label);
	assert_memory_equal(&ah->grh.dgid, &group_gid, sizeof(group_gid));
	assert_int_equal(ibv_destroy_qp(id->qp), EBUSY);
	assert_ok(rdma_leave_multicast(id, group));
	assert_fails(rdma_leave_multicast(id, group), EADDRNOTAVAIL);
	destroy_member(id);
}

TEST(send_only_member_is_not_attached)
{
	struct rdma_cm_id *id = new_member(channel);

	join(id, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
	destroy_member(id);
}

TEST(unread_event_follows_its_id_and_goes_when_it_leaves_or_ends)
{
	struct rdma_event_channel *other = rdma_create_event_channel();
	struct rdma_cm_id *id = new_member(channel);

	assert_ok(rdma_join_multicast(id, group, NULL));
	assert_true(is_readable(channel->fd, TIMEOUT_MS));
	assert_ok(rdma_migrate_id(id, other));
	assert_true(is_readable(other->fd, 0) && !is_readable(channel->fd, 0));
	assert_ok(rdma_leave_multicast(id, group));
	assert_false(is_readable(other->fd, 0));
	assert_ok(rdma_join_multicast(id, group, NULL));
	destroy_member(id);
	assert_false(is_readable(other->fd, 0));
	rdma_destroy_event_channel(other);
}

TEST(synchronous_id_has_joined_when_the_call_returns)
{
	struct rdma_cm_id *id = new_member(NULL);

	assert_ok(rdma_join_multicast(id, group, NULL));
	assert_int_equal(id->event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
	assert_int_equal(ibv_destroy_qp(id->qp), EBUSY);
	assert_ok(rdma_leave_multicast(id, group));
	destroy_member(id);
}

TEST(bad_joins_are_refused)
{
	struct sockaddr_in any = { .sin_family = AF_INET }, unknown = { 0 };
	struct rdma_cm_id *id = new_member(channel), *unbound, *connected;

	assert_ok(rdma_create_id(channel, &unbound, NULL, RDMA_PS_UDP));
	assert_ok(rdma_create_id(channel, &connected, NULL, RDMA_PS_TCP));
	assert_ok(rdma_bind_addr(connected, address));
	assert_fails(rdma_join_multicast(unbound, group, NULL), EINVAL);
	assert_fails(rdma_join_multicast(connected, group, NULL), EINVAL);
	assert_fails(rdma_join_multicast(id, (struct sockaddr *)&any, NULL), EINVAL);
	assert_fails(rdma_join_multicast(id, (struct sockaddr *)&unknown, NULL), EINVAL);
	assert_fails(join_as(id, 0, RDMA_CM_JOIN_MC_ATTR_ADDRESS), EINVAL);
	assert_fails(join_as(id, 0, RDMA_CM_JOIN_MC_ATTR_RESERVED), ENOTSUP);
	assert_fails(join_as(id, RDMA_MC_JOIN_FLAG_RESERVED, RDMA_CM_JOIN_MC_ATTR_RESERVED - 1),
		     EINVAL);
	/* What is no group fails only when the QP is to be attached. */
	assert_ok(rdma_join_multicast(id, address, &channel));

	struct rdma_cm_event *event = expect(channel, RDMA_CM_EVENT_MULTICAST_ERROR);

	assert_true(event->status < 0 && event->param.ud.private_data == &channel);
	assert_ok(rdma_ack_cm_event(event) ?: rdma_destroy_id(unbound) ?: rdma_destroy_id(connected));
	destroy_member(id);
}

TEST(closing_a_context_detaches_its_qps)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(list[0]);
	struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_UD
	};
	struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(context), &attr);

	assert_ok(ibv_attach_mcast(qp, &group_gid, 0) ?: ibv_attach_mcast(qp, &group_gid, 0));
	assert_ok(ibv_close_device(context));
	ibv_free_device_list(list);
}

/* Linux's CM joins no IPv6 group on RoCEv2, so there the program does its part. */
static struct ibv_ah_attr
enter_group(struct rdma_cm_id *id, uint32_t flags)
{
	struct ibv_ah_attr ah = { .grh = { .dgid = group_gid, .hop_limit = 1 },
				  .is_global = 1,
				  .port_num = 1 };
	union ibv_gid gid;

	if (group->sa_family == AF_INET)
		return join(id, flags).ah_attr;
	if (flags == RDMA_MC_JOIN_FLAG_FULLMEMBER)
		assert_ok(ibv_attach_mcast(id->qp, &group_gid, 0));
	for (;; ah.grh.sgid_index++) {
		assert_ok(ibv_query_gid(id->verbs, 1, ah.grh.sgid_index, &gid));
		if (!memcmp(&gid, &((struct sockaddr_in6 *)address)->sin6_addr, sizeof(gid)))
			return ah;
	}
}

static struct ibv_wc
completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	for (int ms = 0; ibv_poll_cq(cq, 1, &wc) != 1; ms++) {
		assert_true(ms < TIMEOUT_MS);
		usleep(1000);
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	return wc;
}

/* Returns the length of the nth datagram, which it puts in the last slot. */
static uint32_t
compose(uint32_t n)
{
	for (uint32_t i = 0; i < LONGEST; i++)
		slots[DATAGRAMS][i] = i * 7 + n;
	return LONGEST - n * 51;
}

TEST(send_datagrams)
{
	struct rdma_cm_id *id = new_member(channel);
	struct ibv_ah_attr attr = enter_group(id, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
	struct ibv_sge sge = { (uintptr_t)slots[DATAGRAMS], 0, mr->lkey };
	struct ibv_send_wr *bad,
		wr = { .sg_list = &sge,
		       .num_sge = 1,
		       .opcode = IBV_WR_SEND_WITH_IMM,
		       .send_flags = IBV_SEND_SIGNALED,
		       .wr.ud = { ibv_create_ah(id->pd, &attr), MULTICAST_QPN, RDMA_UDP_QKEY } };

	assert_non_null(wr.wr.ud.ah);
	for (uint32_t n = 0; n < DATAGRAMS; n++) {
		sge.length = compose(n);
		wr.imm_data = htonl(n);
		assert_ok(ibv_post_send(id->qp, &wr, &bad));
		completion(id->send_cq);
	}
}

TEST(receive_datagrams)
{
	struct rdma_cm_id *id = new_member(channel);

	for (uint32_t n = 0; n < DATAGRAMS; n++) {
		struct ibv_sge sge = { (uintptr_t)slots[n], sizeof(slots[n]), mr->lkey };
		struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

		assert_ok(ibv_post_recv(id->qp, &wr, &bad));
	}
	enter_group(id, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	print_message("joined\n");
	for (uint32_t n = 0; n < DATAGRAMS; n++) {
		const struct ibv_wc wc = completion(id->recv_cq);
		const uint32_t length = compose(n);

		assert_int_equal(ntohl(wc.imm_data), n);
		assert_int_equal(wc.byte_len, GRH + length);
		assert_memory_equal(slots[n] + GRH - 4, group_gid.raw + 12, 4);
		assert_memory_equal(slots[n] + GRH, slots[DATAGRAMS], length);
	}
}

static struct sockaddr *
parse(const char *text)
{
	struct addrinfo *found;

	return getaddrinfo(text, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found)
		       ? NULL
		       : found->ai_addr;
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest calls[] = {
		cmocka_unit_test(event_describes_the_group_and_attaches_the_qp),
		cmocka_unit_test(send_only_member_is_not_attached),
		cmocka_unit_test(unread_event_follows_its_id_and_goes_when_it_leaves_or_ends),
		cmocka_unit_test(synchronous_id_has_joined_when_the_call_returns),
		cmocka_unit_test(bad_joins_are_refused),
		cmocka_unit_test(closing_a_context_detaches_its_qps),
	};
	const struct CMUnitTest sender[] = { cmocka_unit_test(send_datagrams) };
	const struct CMUnitTest receiver[] = { cmocka_unit_test(receive_datagrams) };

	address = argc > 2 ? parse(argv[1]) : NULL;
	group = address ? parse(argv[2]) : NULL;
	if (!group) {
		fprintf(stderr, "Usage: compat-multicast ADDRESS GROUP [send [stay]|receive]\n");
		return 2;
	}
	group_gid.raw[10] = group_gid.raw[11] = 0xff;
	if (!inet_pton(AF_INET, argv[2], group_gid.raw + 12))
		inet_pton(AF_INET6, argv[2], &group_gid);
	channel = rdma_create_event_channel();
	if (argc == 3)
		return cmocka_run_group_tests(calls, NULL, NULL);
	if (strcmp(argv[3], "send") != 0)
		return cmocka_run_group_tests(receiver, NULL, NULL);

	const int failed = cmocka_run_group_tests(sender, NULL, NULL);

	if (!failed && argc > 4)
		pause();
	return failed;
}
