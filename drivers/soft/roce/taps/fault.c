/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link that loses, repeats, reorders and corrupts packets as they arrive.
 * The same seed, address and poller give the nth packet the same fate.
 */
#include <ctype.h>
#include <locale.h>

#include "soft/roce/taps/taps.h"
#include "soft/roce/taps/wrap.h"

/* A late packet follows the next one, or waits this long for it. */
#define MAX_DELAY_NS (100 * PLV_US)
#define MOST_FROM_ONE 3 /* a packet, its duplicate, and a late one */
#define BTH_UNCHECKED_BYTE offsetof(struct roce_bth, qpn)
#define CERTAIN (UINT64_C(1) << 32)

enum fault {
	LOSS,
	DUPLICATE,
	REORDER,
	CORRUPT,
	FAULTS,
};

struct fault_link {
	struct wrap_link wrap;
	uint64_t chances[FAULTS]; /* out of CERTAIN */
	uint64_t seed;
};

typedef uint8_t packet_memory[ROCE_IPV6_HEADERS + ROCE_MAX_PACKET];

struct fault_queue {
	struct wrap_queue wrap;
	uint64_t chances[FAULTS];
	uint64_t random;
	/* A burst from below may take several calls to hand over. */
	unsigned int next, count;
	struct roce_packet arrived[ROCE_BURST];
	uint64_t late_until; /* 0 while no packet is held back */
	struct roce_packet late;
	packet_memory late_memory;
	packet_memory copies[ROCE_BURST]; /* by position in the burst that is returned */
};

/* SplitMix64. */
static uint64_t
draw(uint64_t *state)
{
	uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
	return z ^ z >> 31;
}

static bool
strikes(struct fault_queue *q, enum fault fault)
{
	static_assert(ROCE_FAULT_DROPS + CORRUPT == ROCE_FAULT_CORRUPTIONS, "same order");

	if (!q->chances[fault] || draw(&q->random) >> 32 >= q->chances[fault])
		return false;
	soft_count(q->wrap.base.poller, ROCE_FAULT_DROPS + fault, 1);
	return true;
}

/* Flip one of the bits that the ICRC covers. */
static void
corrupt(struct fault_queue *q, struct roce_packet *packet)
{
	uint64_t bit = draw(&q->random) % (packet->length * 8u);

	/* A check that must guess the IPv4 identification could explain the damage away. */
	if (packet->id_unknown && packet->length >= ROCE_BTH + ROCE_ICRC)
		roce_icrc_check(packet);
	packet->id_unknown = false;
	packet->data[bit / 8 == BTH_UNCHECKED_BYTE ? 0 : bit / 8] ^= 1u << bit % 8;
}

static unsigned int
release_late(struct fault_queue *q, struct roce_packet *out, unsigned int count)
{
	out[count] = wrap_copy_packet(q->copies[count], &q->late);
	q->late_until = 0;
	return count + 1;
}

static unsigned int
pass(struct fault_queue *q, struct roce_packet *packet, struct roce_packet *out, unsigned int count)
{
	if (strikes(q, LOSS))
		return count;
	if (unlikely(!packet->length || packet->length > ROCE_MAX_PACKET)) {
		out[count] = *packet;
		return count + 1;
	}
	if (strikes(q, DUPLICATE)) {
		out[count] = wrap_copy_packet(q->copies[count], packet);
		count++;
	}
	if (strikes(q, CORRUPT))
		corrupt(q, packet);
	if (!q->late_until && strikes(q, REORDER)) {
		q->late = wrap_copy_packet(q->late_memory, packet);
		q->late_until = soft_now(q->wrap.base.poller) + MAX_DELAY_NS;
		return count;
	}
	out[count++] = *packet;
	return q->late_until ? release_late(q, out, count) : count;
}

static unsigned int
fault_receive(struct roce_queue *queue, struct roce_packet *packets)
{
	struct fault_queue *q = (struct fault_queue *)queue;
	unsigned int count = 0;

	if (q->next == q->count) {
		q->count = wrap_receive(queue, q->arrived);
		q->next = 0;
	}
	if (!q->count && q->late_until && soft_now(queue->poller) >= q->late_until)
		return release_late(q, packets, 0);
	while (q->next < q->count && count + MOST_FROM_ONE <= ROCE_BURST)
		count = pass(q, &q->arrived[q->next++], packets, count);
	return count;
}

static bool
fault_prepare_sleep(struct roce_queue *queue)
{
	struct fault_queue *q = (struct fault_queue *)queue;

	return wrap_prepare_sleep(queue) && q->next == q->count && !q->late_until;
}

static int
fault_queue_open(struct roce_link *link, struct soft_poller *poller, struct roce_queue **queue)
{
	const struct fault_link *faults = (struct fault_link *)link;
	int err = wrap_queue_open(link, poller, sizeof(struct fault_queue), queue);

	if (err)
		return err;

	struct fault_queue *q = (struct fault_queue *)*queue;

	memcpy(q->chances, faults->chances, sizeof(q->chances));
	q->random = faults->seed;
	for (size_t i = 0; i < sizeof(link->gid.raw); i++)
		q->random = draw(&q->random) + link->gid.raw[i];
	q->random = draw(&q->random) + poller->base.index;
	return 0;
}

/* The host's locale may have a decimal comma, so this does not use plain strtod(). */
static int
parse_chance(const struct plv_devargs *args, const char *key, uint64_t *chance)
{
	const char *text = plv_devargs_get(args, key);
	char *end;

	if (!text)
		return 0;

	locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);

	if (!plain)
		return plv_fail(ENOMEM, "out of memory");

	double percent = strtod_l(text, &end, plain);

	freelocale(plain);
	end += strspn(end, " ");
	if (!isdigit((unsigned char)text[*text == '.']) || end[*end == '%'] || percent > 100)
		return plv_fail(EINVAL, "%s: \"%s\" is not a percentage from 0 to 100", key, text);
	*chance = (uint64_t)(percent / 100 * (double)CERTAIN);
	return 0;
}

int
roce_fault_wrap(const struct plv_devargs *args, struct roce_link **link)
{
	static const char *const keys[FAULTS] = { "loss", "duplicate", "reorder", "corrupt" };
	struct fault_link wanted = { .seed = 1 }, *faults;
	uint64_t any = 0;

	for (unsigned int i = 0; i < FAULTS; i++) {
		int err = parse_chance(args, keys[i], &wanted.chances[i]);

		if (err)
			return err;
		any |= wanted.chances[i];
	}
	if (plv_devargs_uint(args, "seed", 0, UINT64_MAX, &wanted.seed) < 0)
		return -EINVAL;
	if (!any)
		return 0;
	faults = malloc(sizeof(*faults));
	if (!faults)
		return plv_fail(ENOMEM, "out of memory");
	*faults = wanted;
	wrap_link_init(&faults->wrap, link);
	faults->wrap.ops.queue_open = fault_queue_open;
	faults->wrap.ops.receive = fault_receive;
	faults->wrap.ops.prepare_sleep = fault_prepare_sleep;
	return 0;
}
