/* SPDX-License-Identifier: BSD-3-Clause */
/* Bringing a group's datagrams to each poller that has joined it, and to each of its QPs. */
#include "soft/roce/internal.h"

static _Atomic uint64_t *
pollers_of(const struct roce_poller *poller, const struct plv_gid *gid)
{
	return &((struct roce_device *)poller->soft.dev)->group_pollers[plv_group_bucket(gid)];
}

int
roce_group_join(struct plv_group *group)
{
	const struct roce_poller *poller = (struct roce_poller *)group->poller;
	const int err = poller->queue->ops->group_join(poller->queue, group);

	if (!err)
		*pollers_of(poller, &group->gid) |= UINT64_C(1) << group->poller->index;
	return err;
}

void
roce_group_leave(struct plv_group *group)
{
	const struct roce_poller *poller = (struct roce_poller *)group->poller;

	if (LIST_EMPTY(&group->poller->groups->buckets[plv_group_bucket(&group->gid)]))
		*pollers_of(poller, &group->gid) &= ~(UINT64_C(1) << group->poller->index);
	poller->queue->ops->group_leave(poller->queue, group);
}

void
roce_accept_multicast(struct roce_poller *poller, struct roce_packet *packet)
{
	struct soft_poller *soft = &poller->soft;
	const struct plv_gid gid = roce_destination_of(packet);
	const struct plv_group *group = plv_group_find(&soft->base, &gid);
	const struct roce_format format = roce_formats[packet->bth->opcode];
	const struct plv_group_member *member;
	struct roce_frame frame;

	if (!group) {
		roce_drop(soft, ROCE_UNKNOWN_QP);
		return;
	}
	if (!roce_icrc_check(packet)) {
		roce_drop(soft, ROCE_ICRC_ERRORS);
		return;
	}
	if ((packet->bth->opcode & ROCE_SERVICE_MASK) != ROCE_UD || !format.size ||
	    !roce_frame_parse(packet->bth, packet->length, format, &frame)) {
		roce_drop(soft, ROCE_MALFORMED);
		return;
	}
	soft_count(soft, SOFT_RX_PACKETS, 1);
	soft_count(soft, SOFT_RX_BYTES, frame.length);
	LIST_FOREACH(member, &group->members, link) {
		struct roce_qp *qp = (struct roce_qp *)member->qp;

		if (soft_qp_can_receive(&qp->soft))
			roce_on_datagram(qp, packet, &frame);
	}
}

void
roce_route_multicast(struct roce_poller *poller, struct roce_packet *packet)
{
	const struct plv_gid gid = roce_destination_of(packet);
	const uint64_t others = poller->queue->link->copies_to_queues
					? 0
					: plv_load(pollers_of(poller, &gid)) &
						  ~(UINT64_C(1) << poller->soft.base.index);

	packet->returned = ROCE_NOT_RETURNED;
	for (uint64_t rest = others; rest; rest &= rest - 1)
		roce_forward(poller, __builtin_ctzll(rest), packet);
	if (!others || plv_group_find(&poller->soft.base, &gid))
		roce_accept_multicast(poller, packet);
}
