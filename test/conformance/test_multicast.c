/* SPDX-License-Identifier: BSD-3-Clause */
/* Datagrams for a group. */
#include <unistd.h>

#include "harness/objects.h"
#include "support/lacks.h"

#define MULTICAST .needs = PLV_CAP_MULTICAST
#define RECEIVES 4
#define SLOT (PAGE + PLV_GRH_SIZE)
#define IMM 0x5eed

struct member {
	struct plv_qp *qp;
	struct plv_cq *cq;
	struct buffer in;
	unsigned int taken;
};

/* The same at both ends, and not what another run on this host has. */
static uint8_t
common_tag(void)
{
	uint8_t ours = (uint8_t)getpid(), theirs = ours;

	exchange(&theirs);
	return self.is_requester ? ours : theirs;
}

static bool
is_ipv4(void)
{
	return self.port.gids[0].raw[0] == 0 && self.port.gids[0].raw[10] == 0xff;
}

static struct plv_gid
group_of(bool ipv4, uint8_t tag, unsigned int n)
{
	struct plv_gid gid;

	check_ok(plv_gid_parse(ipv4 ? "239.0.0.0" : "ff05::", &gid));
	gid.raw[13] = tag;
	gid.raw[14] = n >> 8;
	gid.raw[15] = n;
	return gid;
}

/* Both ends call it. */
static struct plv_gid
new_group(unsigned int n)
{
	if (options.lossy)
		skip_test("a group's datagrams are not sent again");
	return group_of(is_ipv4(), common_tag(), n);
}

static void
post_receives(struct member *member)
{
	member->taken = 0;
	for (unsigned int i = 0; i < RECEIVES; i++)
		post_receive(member->qp, i, piece(&member->in, i * SLOT, SLOT));
}

static struct member
member_new(struct plv_poller *poller, const struct plv_gid *group, uint32_t flags)
{
	struct member member = { .cq = cq_new_on(poller, (struct plv_cq_attr){ 0 }),
				 .in = buffer_new(RECEIVES * SLOT) };

	member.qp = qp_new(.type = PLV_QPT_UD, .send_cq = member.cq);
	detach_at_the_end(member.qp, group);
	check_ok(plv_mcast_join(member.qp, group, flags, NULL));
	post_receives(&member);
	return member;
}

/* The requester sends pattern(length). Both ends call it, and get the sender's QP number. */
static uint32_t
send_to(const struct member *from, const struct plv_gid *to, uint32_t length, uint32_t qpn,
	uint32_t qkey)
{
	uint32_t sender = plv_qp_num(from->qp);

	barrier();
	if (self.is_requester) {
		const struct buffer out = buffer_new(PAGE);
		const struct plv_sge data = piece(&out, 0, length);
		struct plv_send_wr wr = request(1, PLV_WR_SEND_IMM, &data, NOWHERE);

		memcpy(out.data, pattern(length), length);
		wr.flags = 0;
		wr.imm = IMM;
		wr.ah = ah_new(&(struct plv_av){ .dgid = *to });
		wr.remote_qpn = qpn;
		wr.remote_qkey = qkey;
		post(from->qp, wr);
	}
	exchange(&sender);
	return self.is_requester ? plv_qp_num(from->qp) : sender;
}

static uint32_t
publish(const struct member *from, const struct plv_gid *group, uint32_t length)
{
	return send_to(from, group, length, PLV_MULTICAST_QPN, PLV_CM_UDP_QKEY);
}

/* Returns its header. */
static const uint8_t *
expect_datagram(struct member *member, const struct plv_gid *group, uint32_t sender, size_t length)
{
	const uint8_t *grh = member->in.data + member->taken * SLOT;
	const struct plv_wc wc = expect_on(member->cq, member->taken++, PLV_WC_SUCCESS);
	const size_t address = is_ipv4() ? 4 : 16;

	check_eq(wc.byte_len, PLV_GRH_SIZE + length);
	check_eq(wc.flags, PLV_WC_GRH | PLV_WC_WITH_IMM);
	check(wc.imm == IMM && wc.src_qp == sender && wc.qp_num == plv_qp_num(member->qp));
	check_bytes(grh + PLV_GRH_SIZE - address, group->raw + 16 - address, address);
	check_bytes(grh + PLV_GRH_SIZE, pattern(length), length);
	return grh;
}

TEST(every_attached_qp_of_every_poller_gets_one_copy, MULTICAST)
{
	const struct plv_gid group = new_group(1);
	const uint32_t lengths[] = { 0, 9, self.port.path_mtu };
	struct plv_gid source = self.port.gids[0];
	struct plv_av back;

	self.second_poller = poller_new(NULL);

	struct member members[] = { member_new(self.poller, &group, 0),
				    member_new(self.poller, &group, 0),
				    member_new(self.second_poller, &group, 0) };

	check_ok(plv_mcast_attach(members[1].qp, &group));
	exchange(&source);
	for (size_t n = 0; n < COUNT(lengths); n++) {
		const uint32_t sender = publish(&members[n], &group, lengths[n]);

		for (size_t i = 0; i < COUNT(members); i++) {
			note("%u bytes at member %zu", lengths[n], i);
			check_ok(plv_av_from_grh(
				self.dev, expect_datagram(&members[i], &group, sender, lengths[n]),
				&back));
			check_bytes(&back.dgid, self.is_requester ? &self.port.gids[0] : &source,
				    sizeof(source));
		}
	}
	for (size_t i = 0; i < COUNT(members); i++)
		expect_nothing(members[i].cq);
}

TEST(only_attached_qps_with_the_qkey_get_a_copy, MULTICAST)
{
	const struct plv_gid group = new_group(2), other = new_group(3);
	struct member sender = member_new(self.poller, &group, PLV_MCAST_SEND_ONLY);
	struct member member = member_new(self.poller, &group, 0);
	struct member outsider = member_new(self.poller, &other, 0);
	struct plv_gid host = self.port.gids[0];
	uint32_t their_member = plv_qp_num(member.qp);

	exchange(&their_member);
	exchange(&host);
	send_to(&sender, &group, 1, PLV_MULTICAST_QPN, PLV_CM_UDP_QKEY + 1);
	send_to(&sender, &group, 2, their_member, PLV_CM_UDP_QKEY);
	send_to(&sender, &host, 3, PLV_MULTICAST_QPN, PLV_CM_UDP_QKEY);
	expect_datagram(&member, &group, publish(&sender, &group, 4), 4);
	expect_datagram(&outsider, &other, publish(&sender, &other, 5), 5);
	expect_nothing(sender.cq);
	expect_nothing(member.cq);
	expect_nothing(outsider.cq);
}

TEST(members_come_and_go_and_stay_through_a_reset, MULTICAST)
{
	const struct plv_gid group = new_group(4);
	struct member first = member_new(self.poller, &group, 0);
	struct member second = member_new(self.poller, &group, 0);

	check_ok(plv_mcast_detach(first.qp, &group));
	expect_datagram(&second, &group, publish(&first, &group, 1), 1);
	check_ok(plv_mcast_detach(second.qp, &group));
	publish(&first, &group, 2);
	await_stragglers();
	expect_nothing(first.cq);
	expect_nothing(second.cq);
	barrier();
	check_ok(plv_mcast_attach(first.qp, &group) ?: plv_mcast_attach(second.qp, &group));
	qp_move(second.qp, PLV_QPS_RESET);
	expect_datagram(&first, &group, publish(&first, &group, 3), 3);
	check_ok(plv_mcast_join(second.qp, &group, PLV_MCAST_SEND_ONLY, NULL));
	post_receives(&second);
	expect_datagram(&second, &group, publish(&first, &group, 4), 4);
}

TEST(a_groups_datagram_wakes_a_sleeper, MULTICAST)
{
	const struct plv_gid group = new_group(5);
	struct member member = member_new(self.poller, &group, 0);
	struct plv_wc wc;

	barrier();
	if (self.is_requester) {
		struct plv_send_wr wr = request(1, PLV_WR_SEND, NULL, NOWHERE);

		check_ok(plv_mcast_join(member.qp, &group, 0, &wr.ah));
		wr.flags = 0;
		wr.remote_qpn = PLV_MULTICAST_QPN;
		wr.remote_qkey = PLV_CM_UDP_QKEY;
		linger();
		post(member.qp, wr);
		expect_on(member.cq, 0, PLV_WC_SUCCESS);
		check_ok(plv_ah_destroy(wr.ah));
	} else {
		check_eq(plv_cq_wait(member.cq, &wc, 1, (int)options.deadline_ms), 1);
		check_completion(&wc, 0, PLV_WC_SUCCESS);
	}
	barrier();
}

TEST(bad_attachments_are_refused, .alone = true)
{
	const struct plv_gid group = group_of(is_ipv4(), 0, 6),
			     foreign = group_of(!is_ipv4(), 0, 6);

	if (is_udp() && lacks_udp_groups())
		skip_test("%s", lacks_udp_groups());
	if (!has(PLV_CAP_MULTICAST)) {
		check_fails(plv_mcast_attach(qp_new(), &group), ENOTSUP);
		check_eq(self.info.max_mcast_groups, 0);
		return;
	}

	struct plv_qp *qp = qp_new(.type = PLV_QPT_UD);

	detach_at_the_end(qp, &group);
	check_fails(plv_mcast_attach(qp_new(), &group), EINVAL);
	check_fails(plv_mcast_attach(qp, NULL), EINVAL);
	check_fails(plv_mcast_attach(qp, &self.port.gids[0]), EINVAL);
	check_fails(plv_mcast_attach(qp, &foreign), EINVAL);
	check_fails(plv_mcast_join(qp, &group, 2, NULL), EINVAL);
	check_fails(plv_mcast_detach(qp, &group), EINVAL);
	check_ok(plv_qp_connect(qp, NULL));
	check_fails(plv_mcast_join(qp, &group, 0, NULL), EINVAL);
	check_ok(plv_mcast_attach(qp, &group) ?: plv_mcast_attach(qp, &group));
	check_fails(plv_qp_destroy(qp), EBUSY);
	check_ok(plv_mcast_detach(qp, &group));
	check_fails(plv_mcast_detach(qp, &group), EINVAL);
}
