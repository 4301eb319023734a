/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/udp/local.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "soft/roce/wire/notice.h"

/* While a full ring's receiver takes nothing, the sender spins, then waits, then loses packets. */
#define SPIN_NS (100 * PLV_US)
#define STALL_NS PLV_SECOND
#define POLLS_PER_SERVICE 4096
#define MAX_RETURNS 8

struct record {
	uint32_t length;
	uint8_t ip[ROCE_IPV6_HEADERS];
	uint8_t data[];
};

#define MAX_RECORD RTE_ALIGN_CEIL(sizeof(struct record) + ROCE_MAX_PACKET, PLV_CACHE_LINE)
#define RING_BYTES (UDP_RING_SIZE - 2 * PLV_CACHE_LINE - MAX_RECORD)

/* The counts of bytes never wrap, and nor does a record: it may run on past RING_BYTES. */
struct ring {
	_Atomic uint64_t written;
	_Alignas(PLV_CACHE_LINE) _Atomic uint64_t read;
	_Alignas(PLV_CACHE_LINE) uint8_t bytes[RING_BYTES + MAX_RECORD];
};
static_assert(sizeof(struct ring) == UDP_RING_SIZE, "rings are mapped one by one");

struct outbound {
	struct ring *ring;
	uint64_t written, known_read;
	uint64_t full_since; /* with nothing read, or 0 */
	bool is_unflushed;
};

struct inbound {
	struct ring *ring;
	uint64_t read; /* the ring's follows once the transport is done with the packets */
};

struct udp_local {
	struct udp_group *group;
	struct soft_poller *poller;
	struct udp_slot *slot;
	uint32_t index; /* of that */
	int doorbell;
	uint32_t polls;

	struct outbound *begun; /* NULL if the packet is in `scratch` */
	uint32_t unflushed_count;
	uint8_t unflushed[UDP_SLOTS];
	struct outbound out[UDP_SLOTS];

	uint64_t known_senders[RTE_DIM(((struct udp_slot *)NULL)->senders)];
	uint32_t in_count, in_next;
	bool has_lent;
	struct inbound in[UDP_SLOTS];

	uint32_t return_count;
	struct udp_error returns[MAX_RETURNS];
	uint8_t scratch[ROCE_MAX_PACKET];
};

static uint32_t
record_size(uint32_t length)
{
	return RTE_ALIGN_CEIL(sizeof(struct record) + length, PLV_CACHE_LINE);
}

static struct record *
record_at(struct ring *ring, uint64_t position)
{
	return (struct record *)(ring->bytes +
				 position / PLV_CACHE_LINE * PLV_CACHE_LINE % RING_BYTES);
}

static off_t
offset_of_ring(uint32_t number)
{
	return (off_t)(UDP_TABLE_SIZE + (number - 1) * (size_t)UDP_RING_SIZE);
}

static __attribute__((cold)) struct ring *
map_ring(const struct udp_local *local, size_t from, size_t to)
{
	void *ring = mmap(NULL, UDP_RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
			  local->group->fds[UDP_MEMORY],
			  offset_of_ring(local->group->table->rings[to][from]));

	if (ring == MAP_FAILED)
		return NULL;
	madvise(ring, UDP_RING_SIZE, MADV_DONTFORK);
	return ring;
}

/* Others may be extending the file too, so it is never given a size. */
static __attribute__((cold)) struct ring *
make_ring(const struct udp_local *local, size_t to)
{
	NO_CANCEL;
	struct udp_table *table = local->group->table;
	uint32_t *number = &table->rings[to][local->index];
	struct rlimit limit;

	*number = *number ?: ++table->ring_count;
	if (getrlimit(RLIMIT_FSIZE, &limit) ||
	    (rlim_t)offset_of_ring(*number + 1) > limit.rlim_cur ||
	    fallocate(local->group->fds[UDP_MEMORY], 0, offset_of_ring(*number), UDP_RING_SIZE))
		return NULL;
	return map_ring(local, local->index, to);
}

int
udp_local_open(struct udp_group *group, struct soft_poller *poller, struct udp_local **opened)
{
	struct udp_local *local = calloc(1, sizeof(*local));

	if (!local)
		return plv_fail(ENOMEM, "out of memory");
	local->group = group;
	local->poller = poller;
	local->index = poller->qpn_prefix = group->slots[poller->base.index];
	local->slot = &group->table->slots[local->index];
	local->doorbell = group->doorbells[poller->base.index];
	*opened = local;
	return plv_watch(poller->base.engine_fd, local->doorbell)
		       ?: udp_service_follow(group, &poller->base);
}

static void
take_back(struct udp_local *local)
{
	for (struct inbound *in = local->in; in < local->in + local->in_count; in++)
		if (plv_load(&in->ring->read) != in->read)
			plv_store_release(&in->ring->read, in->read);
	local->has_lent = false;
}

void
udp_local_close(struct udp_local *local)
{
	if (!local)
		return;
	take_back(local);
	for (uint32_t i = 0; i < UDP_SLOTS; i++) {
		if (local->out[i].ring)
			munmap(local->out[i].ring, UDP_RING_SIZE);
		if (local->in[i].ring)
			munmap(local->in[i].ring, UDP_RING_SIZE);
	}
	free(local);
}

static bool
is_taken(const struct udp_local *local, uint32_t slot)
{
	return slot < UDP_SLOTS && plv_load(&local->group->table->slots[slot].owner);
}

/* An earlier owner of this slot may have used the ring. */
static __rte_noinline enum roce_tx
find_room(struct udp_local *local, struct outbound *out, uint32_t size)
{
	const uint32_t to = out - local->out;

	if (!out->ring) {
		out->ring = make_ring(local, to);
		if (!out->ring)
			return ROCE_TX_UNREACHABLE;
		out->written = out->ring->written;
		local->group->table->slots[to].senders[local->index / 64] |= UINT64_C(1)
									     << local->index % 64;
	}

	const uint64_t read = plv_load_acquire(&out->ring->read);

	if (read != out->known_read)
		out->full_since = 0;
	out->known_read = read;
	if (out->written + size - read <= RING_BYTES - MAX_RECORD)
		return ROCE_TX_OK;

	const uint64_t now = soft_now(local->poller);

	out->full_since = out->full_since ?: now;
	return now - out->full_since < SPIN_NS	  ? ROCE_TX_FULL
	       : now - out->full_since < STALL_NS ? ROCE_TX_RESOLVING
						  : ROCE_TX_UNREACHABLE;
}

static inline enum roce_tx
offer(struct udp_local *local, uint32_t to, struct roce_packet *packet)
{
	struct outbound *out = &local->out[to];
	const uint32_t size = record_size(packet->length);

	if (unlikely(!out->ring ||
		     out->written + size - out->known_read > RING_BYTES - MAX_RECORD)) {
		const enum roce_tx status = find_room(local, out, size);

		if (status)
			return status;
	}
	local->begun = out;
	packet->data = record_at(out->ring, out->written)->data;
	return ROCE_TX_OK;
}

enum roce_tx
udp_local_begin(struct udp_local *local, uint32_t dest_qpn, struct roce_packet *packet)
{
	const uint32_t to = dest_qpn >> ROCE_QPN_POLLER_SHIFT;

	if (likely(dest_qpn != PLV_GSI_QPN && is_taken(local, to)))
		return offer(local, to, packet);
	local->begun = NULL;
	packet->data = local->scratch;
	return ROCE_TX_OK;
}

/* A packet for QP1, whose receiver only its content tells, or for a process that has gone. */
static __attribute__((cold)) bool
move_to_ring(struct udp_local *local, const struct roce_packet *packet)
{
	const uint32_t to = udp_slot_for(local->group, local->index, packet);
	struct roce_packet copy = *packet;

	if (is_taken(local, to)) {
		if (offer(local, to, &copy) != ROCE_TX_OK) {
			soft_count(local->poller, ROCE_LINK_TX_ERRORS, 1);
			return false;
		}
		memcpy(copy.data, packet->data, packet->length);
		return true;
	}
	if (local->return_count < MAX_RETURNS && roce_deserves_notice(packet)) {
		struct udp_error *error = &local->returns[local->return_count++];
		const uint16_t length = RTE_MIN(packet->length, ROCE_MAX_QUOTE);
		const struct plv_gid host = roce_destination_of(packet);

		roce_headers_build(error->ip, &host,
				   &(struct roce_path){ .av.dgid = roce_source_of(packet) });
		error->packet = (struct roce_packet){
			.ip = error->ip,
			.data = memcpy(error->quoted, packet->data, length),
			.length = length,
			.returned = ROCE_PROCESS_HAS_GONE,
		};
		plv_poller_wake(&local->poller->base);
	}
	return false;
}

void
udp_local_commit(struct udp_local *local, const struct roce_packet *packet)
{
	if (unlikely(!local->begun) && !move_to_ring(local, packet))
		return;

	struct outbound *out = local->begun;
	struct record *record = record_at(out->ring, out->written);

	record->length = packet->length;
	memcpy(record->ip, packet->ip, sizeof(record->ip));
	out->written += record_size(packet->length);
	plv_store_release(&out->ring->written, out->written);
	if (!out->is_unflushed)
		local->unflushed[local->unflushed_count++] = out - local->out;
	out->is_unflushed = true;
}

void
udp_local_flush(struct udp_local *local)
{
	if (!local->unflushed_count)
		return;
	/* Either this sees `is_asleep`, or the sleeper sees `written`. */
	atomic_thread_fence(memory_order_seq_cst);
	while (local->unflushed_count) {
		const uint32_t to = local->unflushed[--local->unflushed_count];
		struct udp_slot *slot = &local->group->table->slots[to];

		local->out[to].is_unflushed = false;
		if (plv_load(&slot->is_asleep))
			udp_ring_doorbell(local->doorbell, slot);
	}
}

static __attribute__((cold)) void
add_senders(struct udp_local *local, size_t word)
{
	uint64_t fresh = local->slot->senders[word] & ~local->known_senders[word];

	for (; fresh && local->in_count < UDP_SLOTS; fresh &= fresh - 1) {
		struct ring *ring =
			map_ring(local, word * 64 + __builtin_ctzll(fresh), local->index);

		if (!ring)
			return;
		local->in[local->in_count++] = (struct inbound){ ring, ring->read };
		local->known_senders[word] |= fresh & -fresh;
	}
}

static inline void
find_senders(struct udp_local *local)
{
	for (size_t word = 0; word < RTE_DIM(local->known_senders); word++)
		if (unlikely(plv_load(&local->slot->senders[word]) != local->known_senders[word]))
			add_senders(local, word);
}

static unsigned int
drain(struct inbound *in, struct roce_packet *packets, unsigned int room)
{
	const uint64_t written = plv_load_acquire(&in->ring->written);
	unsigned int count = 0;

	for (; in->read < written && count < room; count++) {
		struct record *record = record_at(in->ring, in->read);
		const uint32_t length =
			RTE_MIN(*(volatile uint32_t *)&record->length, (uint32_t)ROCE_MAX_PACKET);

		packets[count] = (struct roce_packet){ .ip = record->ip,
						       .data = record->data,
						       .length = length };
		in->read += record_size(length);
	}
	return count;
}

unsigned int
udp_local_receive(struct udp_local *local, struct roce_packet *packets, unsigned int room)
{
	unsigned int count = 0;

	if (local->has_lent)
		take_back(local);
	if (unlikely(++local->polls % POLLS_PER_SERVICE == 0) && !local->group->has_thread)
		udp_serve(local->group);
	while (unlikely(local->return_count))
		roce_on_port_unreachable(local->poller,
					 &local->returns[--local->return_count].packet);
	find_senders(local);
	/* Each burst starts with the sender after the one that filled the last. */
	for (uint32_t n = 0; n < local->in_count && count < room; n++) {
		local->in_next = local->in_next + 1 < local->in_count ? local->in_next + 1 : 0;
		count += drain(&local->in[local->in_next], packets + count, room - count);
	}
	local->has_lent = count;
	return count;
}

bool
udp_local_prepare_sleep(struct udp_local *local)
{
	take_back(local);
	if (!local->group->has_thread)
		udp_serve(local->group);
	while (syscall(SYS_recvfrom, local->doorbell, NULL, 0, 0, NULL, NULL) >= 0)
		;
	local->slot->is_asleep = true;
	atomic_thread_fence(memory_order_seq_cst);
	find_senders(local);
	for (uint32_t i = 0; i < local->in_count; i++)
		if (local->in[i].read < plv_load(&local->in[i].ring->written))
			return false;
	return !local->return_count;
}

void
udp_local_wake(struct udp_local *local)
{
	plv_store(&local->slot->is_asleep, false);
}
