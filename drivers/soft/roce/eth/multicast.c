/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Telling switches and routers of our groups, as a host of IGMPv2 (RFC 2236) or MLDv1 (RFC 2710).
 * Queriers of the later versions must serve such hosts, and their queries start alike. Another
 * member's report does not suppress ours, which a snooping switch needs.
 */
#include <netinet/icmp6.h>
#include <netinet/igmp.h>

#include "soft/roce/eth/internal.h"

#define REPEAT_NS PLV_SECOND /* a first report is repeated within this time */
#define RETRY_NS PLV_MS
#define IGMP_TIME_UNIT_NS (100 * PLV_MS)
#define IGMP_V1_RESPONSE_NS (10 * PLV_SECOND)
#define IGMP_V1_PRESENT_NS (400 * PLV_SECOND)
#define INTERNETWORK_CONTROL 0xc0
#define LINK_LOCAL_SCOPE 2

struct igmp_message {
	uint8_t type, max_response, checksum[2], group[4];
};

struct mld_message {
	uint8_t type, code, checksum[2], max_response_ms[2], reserved[2];
	struct plv_gid group;
};

/* The Router Alert option; for IPv6 in a hop-by-hop header, with padding. */
static const uint8_t ipv4_alert[] = { 0x94, 4, 0, 0 };
static const uint8_t ipv6_alert[] = { IPPROTO_ICMPV6, 0, 5, 2, 0, 0, 1, 0 };

static const struct plv_gid all_hosts_v4 = { { [10] = 0xff, 0xff, 224, 0, 0, 1 } };
static const struct plv_gid all_routers_v4 = { { [10] = 0xff, 0xff, 224, 0, 0, 2 } };
static const struct plv_gid all_hosts_v6 = { { 0xff, 0x02, [15] = 1 } };
static const struct plv_gid all_routers_v6 = { { 0xff, 0x02, [15] = 2 } };

static uint32_t
entry_count(const struct eth_link *link)
{
	return link->own_groups + plv_load(&link->group_count);
}

static bool
send_igmp(struct eth_queue *q, uint8_t type, const struct plv_gid *group, const struct plv_gid *to)
{
	const uint32_t header = IPV4_SIZE + sizeof(ipv4_alert);
	const uint32_t total = header + sizeof(struct igmp_message);
	const struct rte_ether_addr mac = eth_group_mac(to);
	uint8_t *ip = eth_control_frame(q, &mac, RTE_ETHER_TYPE_IPV4, total);

	if (!ip)
		return false;

	struct igmp_message *message = (struct igmp_message *)(ip + header);

	memset(ip, 0, total);
	ip[0] = 4 << 4 | header / 4;
	ip[IPV4(type_of_service)] = INTERNETWORK_CONTROL;
	eth_put16(ip + IPV4(total_length), total);
	eth_put16(ip + IPV4(fragment_offset), RTE_IPV4_HDR_DF_FLAG);
	ip[IPV4(time_to_live)] = 1;
	ip[IPV4(next_proto_id)] = IPPROTO_IGMP;
	memcpy(ip + IPV4(src_addr), q->link->base.gid.raw + PLV_GID_IPV4_OFFSET, 4);
	memcpy(ip + IPV4(dst_addr), to->raw + PLV_GID_IPV4_OFFSET, 4);
	memcpy(ip + IPV4_SIZE, ipv4_alert, sizeof(ipv4_alert));
	eth_put_checksum(ip + IPV4(hdr_checksum), ip, header, 0);
	message->type = type;
	memcpy(message->group, group->raw + PLV_GID_IPV4_OFFSET, 4);
	eth_put_checksum(message->checksum, ip + header, sizeof(*message), 0);
	return true;
}

static bool
send_mld(struct eth_queue *q, uint8_t type, const struct plv_gid *group, const struct plv_gid *to)
{
	const uint32_t header = IPV6_SIZE + sizeof(ipv6_alert), size = sizeof(struct mld_message);
	const uint8_t *own = q->link->mac.addr_bytes;
	/* It must be link-local: the one that the MAC address gives (RFC 4291, appendix A). */
	const struct plv_gid source = { { 0xfe, 0x80, [8] = own[0] ^ 2, own[1], own[2], 0xff, 0xfe,
					  own[3], own[4], own[5] } };
	const struct rte_ether_addr mac = eth_group_mac(to);
	uint8_t *ip = eth_control_frame(q, &mac, RTE_ETHER_TYPE_IPV6, header + size);

	if (!ip)
		return false;

	struct mld_message *message = (struct mld_message *)(ip + header);

	memset(ip, 0, header);
	ip[0] = 6 << 4;
	eth_put16(ip + IPV6(payload_len), sizeof(ipv6_alert) + size);
	ip[IPV6(proto)] = IPPROTO_HOPOPTS;
	ip[IPV6(hop_limits)] = 1;
	memcpy(ip + IPV6(src_addr), &source, sizeof(source));
	memcpy(ip + IPV6(dst_addr), to, sizeof(*to));
	memcpy(ip + IPV6_SIZE, ipv6_alert, sizeof(ipv6_alert));
	*message = (struct mld_message){ .type = type, .group = *group };
	eth_put_checksum(message->checksum, ip + header, size, eth_pseudo_header_sum(ip, size));
	return true;
}

/* Under the lock. False if there is no room for the frame. */
static bool
report(struct eth_queue *q, const struct plv_gid *group, bool is_member)
{
	if (!q->link->ipv4)
		return plv_gid_equal(group, &all_hosts_v6) ||
		       (group->raw[1] & 0xf) < LINK_LOCAL_SCOPE ||
		       send_mld(q, is_member ? MLD_LISTENER_REPORT : MLD_LISTENER_REDUCTION, group,
				is_member ? group : &all_routers_v6);
	if (plv_gid_equal(group, &all_hosts_v4))
		return true;
	if (soft_now(q->base.poller) < q->link->igmp_v1_until)
		return !is_member || send_igmp(q, IGMP_V1_MEMBERSHIP_REPORT, group, group);
	return send_igmp(q, is_member ? IGMP_V2_MEMBERSHIP_REPORT : IGMP_V2_LEAVE_GROUP, group,
			 is_member ? group : &all_routers_v4);
}

static void
send_due_reports(struct soft_timer *timer)
{
	struct eth_queue *q = container_of(timer, struct eth_queue, report_timer);
	struct eth_link *link = q->link;
	const uint64_t now = soft_now(q->base.poller);
	uint64_t next = SOFT_NEVER;
	unsigned int budget = ETH_BURST;

	plv_lock(&link->group_lock);
	for (uint32_t i = 0; i < entry_count(link); i++) {
		struct eth_group *group = &link->groups[i];

		if (group->report_at <= now && budget) {
			budget--;
			if (report(q, &group->gid, true))
				group->report_at = SOFT_NEVER;
		}
		next = RTE_MIN(next, group->report_at);
	}
	plv_unlock(&link->group_lock);
	if (next != SOFT_NEVER)
		soft_timer_set(q->base.poller, timer, RTE_MAX(next, now + RETRY_NS));
}

/* Report that group, or with NULL every one, at a random time within `limit`. */
static void
schedule_reports(struct eth_queue *q, const struct plv_gid *gid, uint64_t limit)
{
	struct eth_link *link = q->link;
	const uint64_t now = soft_now(q->base.poller);
	uint64_t random;

	arc4random_buf(&random, sizeof(random));
	plv_lock(&link->group_lock);
	for (uint32_t i = 0; i < entry_count(link); i++) {
		struct eth_group *group = &link->groups[i];

		/* A tenth is left for a poller that is late. */
		if (group->report_at > now + limit && (!gid || plv_gid_equal(gid, &group->gid)))
			group->report_at = now + (random + UINT64_C(0x9e3779b97f4a7c15) * i) %
							 (limit - limit / 10 + 1);
	}
	plv_unlock(&link->group_lock);
	q->report_timer.expire = send_due_reports;
	soft_timer_set(q->base.poller, &q->report_timer, now);
}

void
eth_groups_announce(struct eth_queue *q)
{
	if (entry_count(q->link))
		schedule_reports(q, NULL, 0);
}

static void
hear_igmp(struct eth_queue *q, const uint8_t *ip, uint32_t length)
{
	if (length < IPV4_SIZE || ip[0] >> 4 != 4 || ip[IPV4(next_proto_id)] != IPPROTO_IGMP)
		return;

	const uint32_t header = (ip[0] & 0xf) * 4u, total = eth_get16(ip + IPV4(total_length));

	if (header < IPV4_SIZE || total > length || total < header + sizeof(struct igmp_message))
		return;

	const struct igmp_message *query = (const struct igmp_message *)(ip + header);
	const struct plv_gid group = plv_gid_of_ipv4(query->group);
	const bool is_v1 = !query->max_response && total == header + sizeof(*query);

	if (query->type != IGMP_MEMBERSHIP_QUERY || rte_raw_cksum(ip, header) != UINT16_MAX ||
	    rte_raw_cksum(query, total - header) != UINT16_MAX)
		return;
	if (is_v1) {
		plv_lock(&q->link->group_lock);
		q->link->igmp_v1_until = soft_now(q->base.poller) + IGMP_V1_PRESENT_NS;
		plv_unlock(&q->link->group_lock);
	}
	schedule_reports(q, is_v1 || plv_gid_is_any(&group) ? NULL : &group,
			 is_v1 ? IGMP_V1_RESPONSE_NS : query->max_response * IGMP_TIME_UNIT_NS);
}

static void
hear_mld(struct eth_queue *q, const uint8_t *ip, uint32_t length)
{
	if (length < IPV6_SIZE + sizeof(ipv6_alert) || ip[0] >> 4 != 6 ||
	    ip[IPV6(proto)] != IPPROTO_HOPOPTS || ip[IPV6_SIZE] != IPPROTO_ICMPV6 ||
	    ip[IPV6(hop_limits)] != 1)
		return;

	const uint32_t header = IPV6_SIZE + (ip[IPV6_SIZE + 1] + 1u) * 8;
	const uint32_t total = IPV6_SIZE + eth_get16(ip + IPV6(payload_len));

	if (total > length || total < header + sizeof(struct mld_message))
		return;

	const struct mld_message *query = (const struct mld_message *)(ip + header);
	const uint32_t size = total - header;

	if (query->type == MLD_LISTENER_QUERY &&
	    (eth_pseudo_header_sum(ip, size) + rte_raw_cksum(query, size)) % UINT16_MAX == 0)
		schedule_reports(q, plv_gid_is_any(&query->group) ? NULL : &query->group,
				 eth_get16(query->max_response_ms) * PLV_MS);
}

void
eth_groups_hear(struct eth_queue *q, const struct eth_frame *frame)
{
	if (!entry_count(q->link))
		return;
	if (q->link->ipv4 && frame->type == RTE_ETHER_TYPE_IPV4)
		hear_igmp(q, frame->payload, frame->length);
	else if (!q->link->ipv4 && frame->type == RTE_ETHER_TYPE_IPV6)
		hear_mld(q, frame->payload, frame->length);
}

/* Open the port to queries, to every entry, and to `added` if there is one. */
static int
admit(struct eth_link *link, const struct plv_gid *added)
{
	struct rte_ether_addr macs[ETH_MAX_GROUP_MACS];
	unsigned int count = 0;

	macs[count++] = eth_group_mac(link->ipv4 ? &all_hosts_v4 : &all_hosts_v6);
	for (uint32_t i = 0; i < entry_count(link); i++)
		macs[count++] = eth_group_mac(&link->groups[i].gid);
	if (added)
		macs[count++] = eth_group_mac(added);
	return eth_port_admit_groups(link->port, macs, count);
}

void
eth_groups_open(struct eth_link *link)
{
	if (link->ipv4)
		return;
	link->groups[link->own_groups++] =
		(struct eth_group){ .gid = eth_solicited_node(&link->base.gid),
				    .report_at = SOFT_NEVER };
	if (admit(link, NULL) < 0)
		plv_log(PLV_LOG_WARNING, "%s; neighbours may not find this address",
			plv_last_error());
}

int
eth_group_join(struct roce_queue *queue, struct plv_group *group)
{
	struct eth_queue *q = (struct eth_queue *)queue;
	struct eth_link *link = q->link;
	const uint32_t count = plv_load(&link->group_count);

	if (plv_group_size(group->poller->dev, &group->gid))
		return 0;

	const int err = admit(link, &group->gid);

	if (err) {
		admit(link, NULL);
		return err;
	}
	plv_lock(&link->group_lock);
	link->groups[entry_count(link)] =
		(struct eth_group){ .gid = group->gid, .report_at = SOFT_NEVER };
	plv_store(&link->group_count, count + 1);
	report(q, &group->gid, true);
	plv_unlock(&link->group_lock);
	eth_flush(queue);
	schedule_reports(q, &group->gid, REPEAT_NS);
	return 0;
}

void
eth_group_leave(struct roce_queue *queue, struct plv_group *group)
{
	struct eth_queue *q = (struct eth_queue *)queue;
	struct eth_link *link = q->link;
	const uint32_t last = plv_load(&link->group_count) - 1;
	struct eth_group *entry = link->groups + link->own_groups;

	if (plv_group_size(group->poller->dev, &group->gid))
		return;
	plv_lock(&link->group_lock);
	while (!plv_gid_equal(&entry->gid, &group->gid))
		entry++;
	*entry = link->groups[link->own_groups + last];
	plv_store(&link->group_count, last);
	report(q, &group->gid, false);
	plv_unlock(&link->group_lock);
	eth_flush(queue);
	admit(link, NULL);
}
