/* SPDX-License-Identifier: BSD-3-Clause */
#include "cm/wire.h"

#include "base/util.h"

#define TRANSACTION_AT 8
#define TYPE_AT 16
#define BODY_AT 24

/* Base version 1, class 7, class version 2, and the method Send, which replies use too. */
static const uint8_t preamble[] = { 1, 7, 2, 3 };

/* A big-endian number of up to 64 bits, or a string of more bytes. Bit 0 is the top of byte 0. */
struct field {
	uint16_t member, member_size;
	uint16_t bit, bits;
};

/* clang-format off */
#define BITS(name, byte, high, width) \
	{ offsetof(struct cm_message, name), RTE_SIZEOF_FIELD(struct cm_message, name), \
	  (byte) * 8 + 7 - (high), (width) }
#define BYTES(name, byte, count) BITS(name, byte, 7, (count) * 8)
#define IDS BYTES(sender_id, 0, 4), BYTES(receiver_id, 4, 4)
#define IP_HEADER(at) \
	BYTES(header_version, at, 1), BITS(ip_version, (at) + 1, 7, 4), \
	BYTES(source_port, (at) + 2, 2), BYTES(source_ip, (at) + 4, 16), \
	BYTES(destination_ip, (at) + 20, 16)
#define FIELDS(...) (const struct field[]){ __VA_ARGS__, { 0 } }

static const struct field header[] = {
	BYTES(transaction, TRANSACTION_AT, 8), BYTES(type, TYPE_AT, 2), { 0 }
};

/* Bytes count from BODY_AT. */
static const struct field *const bodies[CM_SIDR_REP + 1] = {
	[CM_REQ] = FIELDS(
		BYTES(sender_id, 0, 4), BYTES(service_id, 8, 8), BYTES(guid, 16, 8),
		BYTES(depths_version, 24, 1), BYTES(full_responder_resources, 25, 1),
		BYTES(full_initiator_depth, 26, 1),
		BYTES(qkey, 28, 4), BYTES(qp_num, 32, 3), BYTES(responder_resources, 35, 1),
		BYTES(initiator_depth, 39, 1), BITS(wait_time, 43, 7, 5), BITS(qp_type, 43, 2, 2),
		BITS(flow_control, 43, 0, 1),
		BYTES(psn, 44, 3), BITS(response_time, 47, 7, 5), BITS(retry_count, 47, 2, 3),
		BYTES(pkey, 48, 2), BITS(mtu_code, 50, 7, 4), BITS(rnr_retry, 50, 2, 3),
		BITS(cm_retries, 51, 7, 4), BITS(srq, 51, 3, 1), BITS(extended_type, 51, 2, 3),
		BYTES(sender_lid, 52, 2), BYTES(receiver_lid, 54, 2), BYTES(sender_gid, 56, 16),
		BYTES(receiver_gid, 72, 16), BITS(flow_label, 88, 7, 20), BITS(rate, 91, 5, 6),
		BYTES(traffic_class, 92, 1), BYTES(hop_limit, 93, 1), BITS(sl, 94, 7, 4),
		BITS(ack_timeout, 95, 7, 5), IP_HEADER(140), BYTES(data, 176, 56)),
	[CM_MRA] = FIELDS(IDS, BITS(subject, 8, 7, 2), BITS(response_time, 9, 7, 5)),
	[CM_REJ] = FIELDS(
		IDS, BITS(subject, 8, 7, 2), BITS(info_length, 9, 7, 7), BYTES(reason, 10, 2),
		BYTES(guid, 12, 8), BYTES(data, 84, 148)),
	[CM_REP] = FIELDS(
		IDS, BYTES(qkey, 8, 4), BYTES(qp_num, 12, 3), BYTES(psn, 20, 3),
		BYTES(responder_resources, 24, 1), BYTES(initiator_depth, 25, 1),
		BITS(ack_timeout, 26, 7, 5), BITS(rnr_retry, 27, 7, 3), BITS(srq, 27, 4, 1),
		BITS(flow_control, 26, 0, 1), BYTES(guid, 28, 8), BYTES(data, 36, 196)),
	[CM_RTU] = FIELDS(IDS),
	[CM_DREQ] = FIELDS(IDS, BYTES(qp_num, 8, 3)),
	[CM_DREP] = FIELDS(IDS),
	[CM_SIDR_REQ] = FIELDS(
		BYTES(sender_id, 0, 4), BYTES(pkey, 4, 2), BYTES(service_id, 8, 8), IP_HEADER(16),
		BYTES(data, 52, 180)),
	[CM_SIDR_REP] = FIELDS(
		BYTES(receiver_id, 0, 4), BYTES(reason, 4, 1), BYTES(qp_num, 8, 3),
		BYTES(service_id, 12, 8), BYTES(qkey, 20, 4), BYTES(data, 96, 136)),
};
/* clang-format on */

uint32_t
cm_data_limit(enum cm_type type)
{
	for (const struct field *f = bodies[type]; f->bits; f++)
		if (f->member == offsetof(struct cm_message, data))
			return f->bits / 8;
	return 0;
}

static void
put_fields(const struct field *f, const struct cm_message *message, uint8_t *bytes)
{
	for (; f->bits; f++) {
		const void *member = (const char *)message + f->member;

		if (f->bits > 64) {
			memcpy(bytes + f->bit / 8, member, f->bits / 8);
			continue;
		}

		uint64_t value = f->member_size == sizeof(uint64_t) ? *(const uint64_t *)member
								    : *(const uint32_t *)member;

		for (unsigned int bit = f->bit + f->bits; bit-- > f->bit; value >>= 1)
			bytes[bit / 8] |= (value & 1) << (7 - bit % 8);
	}
}

static void
get_fields(const struct field *f, const uint8_t *bytes, struct cm_message *message)
{
	for (; f->bits; f++) {
		void *member = (char *)message + f->member;
		uint64_t value = 0;

		if (f->bits > 64) {
			memcpy(member, bytes + f->bit / 8, f->bits / 8);
			continue;
		}
		for (unsigned int bit = f->bit; bit < f->bit + f->bits; bit++)
			value = value << 1 | (bytes[bit / 8] >> (7 - bit % 8) & 1);
		if (f->member_size == sizeof(uint64_t))
			*(uint64_t *)member = value;
		else
			*(uint32_t *)member = (uint32_t)value;
	}
}

void
cm_encode(const struct cm_message *message, uint8_t mad[CM_MAD_SIZE])
{
	memset(mad, 0, CM_MAD_SIZE);
	memcpy(mad, preamble, sizeof(preamble));
	put_fields(header, message, mad);
	put_fields(bodies[message->type], message, mad + BODY_AT);
}

bool
cm_decode(const uint8_t *mad, size_t length, struct cm_message *message)
{
	memset(message, 0, sizeof(*message));
	if (length != CM_MAD_SIZE || memcmp(mad, preamble, sizeof(preamble)) != 0)
		return false;
	get_fields(header, mad, message);
	if (message->type < CM_REQ || message->type > CM_SIDR_REP)
		return false;
	get_fields(bodies[message->type], mad + BODY_AT, message);
	return true;
}

static struct plv_gid
header_form(const struct plv_gid *ip)
{
	struct plv_gid form = *ip;

	if (plv_gid_is_ipv4(ip))
		memset(form.raw, 0, PLV_GID_IPV4_OFFSET);
	return form;
}

void
cm_set_ip_header(struct cm_message *request, const struct plv_cm_addr *source,
		 const struct plv_gid *destination)
{
	request->ip_version = plv_gid_is_ipv4(destination) ? 4 : 6;
	request->source_port = source->port;
	request->source_ip = header_form(&source->ip);
	request->destination_ip = header_form(destination);
}

bool
cm_ip_header_matches(const struct cm_message *request, const struct plv_gid *source,
		     const struct plv_gid *destination)
{
	struct cm_message expected;

	cm_set_ip_header(&expected, &(struct plv_cm_addr){ .ip = *source }, destination);
	return request->header_version == 0 && request->ip_version == expected.ip_version &&
	       plv_gid_equal(&request->source_ip, &expected.source_ip) &&
	       plv_gid_equal(&request->destination_ip, &expected.destination_ip);
}
