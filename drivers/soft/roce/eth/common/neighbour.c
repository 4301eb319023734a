/* SPDX-License-Identifier: BSD-3-Clause */
/* Readers check the version before and after; the acquire loads keep that order. */
#include "soft/roce/eth/common/neighbour.h"

#define MIN_ASK_GAP_NS (5 * PLV_MS)
#define MAX_ASK_GAP_NS (250 * PLV_MS)

struct key {
	uint64_t words[2];
	struct eth_neighbour *set;
};

static struct key
key_of(struct eth_neighbours *table, const struct plv_gid *address)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
	struct key key;

	memcpy(key.words, address, sizeof(key.words));

	uint64_t hash =
		(rte_be_to_cpu_64(key.words[0]) * golden + rte_be_to_cpu_64(key.words[1])) * golden;

	key.set = table->sets[hash >> (64 - ETH_NEIGHBOUR_SET_BITS)];
	return key;
}

static struct eth_neighbour *
search(const struct key *key)
{
	unsigned int way = 0;

	while (way < ETH_NEIGHBOUR_WAYS &&
	       (plv_load_acquire(&key->set[way].address[1]) != key->words[1] ||
		plv_load_acquire(&key->set[way].address[0]) != key->words[0]))
		way++;
	return way < ETH_NEIGHBOUR_WAYS ? &key->set[way] : NULL;
}

static void
step_version(struct eth_neighbours *table)
{
	plv_store_release(&table->version, plv_load(&table->version) + 1);
}

static void
set_entry(struct eth_neighbours *table, struct eth_neighbour *entry, const struct key *key,
	  uint64_t mac)
{
	step_version(table);
	plv_store_release(&entry->address[0], key->words[0]);
	plv_store_release(&entry->address[1], key->words[1]);
	plv_store_release(&entry->mac, mac);
	step_version(table);
}

enum priority {
	SPARE,	 /* only heard from, or long out of use */
	AWAITED, /* perhaps a forged address, that we were made to answer */
	IN_USE,
};

static enum priority
priority_of(const struct eth_neighbour *entry, uint64_t now)
{
	if (!plv_load(&entry->wanted) ||
	    now > entry->touched + ETH_NEIGHBOUR_REACHABLE_NS + ETH_NEIGHBOUR_PROBE_NS)
		return SPARE;
	return plv_load(&entry->mac) ? IN_USE : AWAITED;
}

static struct eth_neighbour *
find_victim(const struct key *key, uint64_t now)
{
	struct eth_neighbour *least = key->set;

	/* For the static analyser, which takes a failed search for a null set. */
	assert(least);

	for (struct eth_neighbour *entry = least + 1; entry < key->set + ETH_NEIGHBOUR_WAYS;
	     entry++) {
		enum priority theirs = priority_of(entry, now), lowest = priority_of(least, now);

		if (theirs < lowest || (theirs == lowest && entry->touched < least->touched))
			least = entry;
	}
	return least;
}

static struct eth_neighbour *
replace(struct eth_neighbours *table, struct eth_neighbour *entry, const struct key *key)
{
	set_entry(table, entry, key, 0);
	plv_store(&entry->wanted, false);
	entry->asking_since = 0;
	return entry;
}

static enum roce_tx
resolve(struct eth_neighbours *table, const struct key *key, uint64_t now, uint64_t *mac, bool *ask)
{
	struct eth_neighbour *entry = search(key) ?: replace(table, find_victim(key, now), key);

	plv_store(&entry->wanted, true);
	*mac = plv_load(&entry->mac);
	if (*mac && now < plv_load(&entry->reachable_until))
		return ROCE_TX_OK;
	/* An inquiry that nobody kept up proves nothing about the present. */
	if (!entry->asking_since || now > entry->touched + ETH_NEIGHBOUR_PROBE_NS)
		entry->asking_since = entry->ask_at = now;
	entry->touched = now;

	/* Another poller may have read the clock later, and still have come first. */
	uint64_t waited = now - RTE_MIN(now, entry->asking_since);

	*ask = now >= entry->ask_at;
	if (*ask)
		entry->ask_at = now + RTE_MIN(MIN_ASK_GAP_NS + waited, MAX_ASK_GAP_NS);
	if (*mac && waited < ETH_NEIGHBOUR_PROBE_NS)
		return ROCE_TX_OK;
	if (*mac)
		set_entry(table, entry, key, 0);
	return waited < ETH_NEIGHBOUR_WAIT_NS ? ROCE_TX_RESOLVING : ROCE_TX_UNREACHABLE;
}

enum roce_tx
eth_neighbour_find(struct eth_neighbours *table, const struct plv_gid *address, uint64_t now,
		   struct rte_ether_addr *mac, bool *ask)
{
	struct key key = key_of(table, address);
	uint32_t version = plv_load_acquire(&table->version);
	struct eth_neighbour *entry = search(&key);
	uint64_t found = entry ? plv_load_acquire(&entry->mac) : 0;
	enum roce_tx result = ROCE_TX_OK;

	*ask = false;
	if (unlikely(!found || !plv_load(&entry->wanted) ||
		     now >= plv_load_acquire(&entry->reachable_until) || version % 2 ||
		     version != plv_load(&table->version))) {
		plv_lock(&table->lock);
		result = resolve(table, &key, now, &found, ask);
		plv_unlock(&table->lock);
	}
	memcpy(mac, &found, sizeof(*mac));
	return result;
}

void
eth_neighbour_learn(struct eth_neighbours *table, const struct plv_gid *address,
		    const struct rte_ether_addr *mac, bool add, uint64_t now)
{
	struct key key = key_of(table, address);
	struct eth_neighbour *entry;
	uint64_t word = 0;

	memcpy(&word, mac, sizeof(*mac));
	plv_lock(&table->lock);
	entry = search(&key);
	if (!entry && add) {
		struct eth_neighbour *least = find_victim(&key, now);

		if (priority_of(least, now) == SPARE)
			entry = replace(table, least, &key);
	}
	if (entry) {
		if (plv_load(&entry->mac) != word)
			set_entry(table, entry, &key, word);
		plv_store_release(&entry->reachable_until, now + ETH_NEIGHBOUR_REACHABLE_NS);
		entry->asking_since = 0;
		entry->touched = now;
	}
	plv_unlock(&table->lock);
}

void
eth_neighbour_forget(struct eth_neighbours *table, const struct plv_gid *address)
{
	const struct key key = key_of(table, address);

	plv_lock(&table->lock);

	struct eth_neighbour *entry = search(&key);

	if (entry && plv_load(&entry->mac))
		set_entry(table, entry, &key, 0);
	if (entry)
		entry->ask_at = 0;
	plv_unlock(&table->lock);
}

void
eth_neighbours_renew(struct eth_neighbours *table, bool forget)
{
	plv_lock(&table->lock);
	step_version(table);
	for (size_t set = 0; forget && set < RTE_DIM(table->sets); set++)
		for (size_t way = 0; way < ETH_NEIGHBOUR_WAYS; way++) {
			plv_store_release(&table->sets[set][way].mac, 0);
			table->sets[set][way].asking_since = 0;
		}
	step_version(table);
	plv_unlock(&table->lock);
}
