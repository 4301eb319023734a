/* SPDX-License-Identifier: BSD-3-Clause */
/* Doorbells: who may ring where, and whether the record agrees. */
#include "emu/erdma/internal.h"

#define PAGES_PER_SET 3
#define MAX_HOST_PAGE_SHIFT 16

/* Where in BAR0 a doorbell was rung. */
struct place {
	uint32_t offset;
	int set;
	enum emu_page_role role;
};

static uint32_t
first_set_page(const struct emu *emu)
{
	return EMU_PAGE_SETS_START >> emu_erdma(emu)->now.host_page_shift;
}

static uint32_t
page_of(const struct emu *emu, uint32_t set, enum emu_page_role role)
{
	return first_set_page(emu) + set * PAGES_PER_SET + role;
}

static struct place
place_of(const struct emu *emu, uint32_t offset)
{
	uint32_t page;

	if (offset < ERDMA_RQ_SPACE)
		return (struct place){ offset, EMU_FIXED_PAGES, EMU_PAGE_SQ };
	if (offset < ERDMA_CQ_SPACE)
		return (struct place){ offset, EMU_FIXED_PAGES, EMU_PAGE_RQ };
	if (offset < EMU_PAGE_SETS_START)
		return (struct place){ offset, EMU_FIXED_PAGES, EMU_PAGE_CQ };
	page = (offset >> emu_erdma(emu)->now.host_page_shift) - first_set_page(emu);
	return (struct place){ offset, (int)(page / PAGES_PER_SET), page % PAGES_PER_SET };
}

/* Linux rings a set's RQ and CQ pages crosswise, so either page takes either kind. */
static bool
takes(struct place place, enum emu_page_role role, int set)
{
	return place.set == set &&
	       (place.role == role ||
		(set != EMU_FIXED_PAGES && place.role != EMU_PAGE_SQ && role != EMU_PAGE_SQ));
}

/* The queues that a value may mean, among those that belong at its place. */
struct candidates {
	struct emu_qp *qp;
	struct emu_queue *queue;
	struct emu_cq *cq;
};

static bool
find_candidates(struct emu *emu, struct place place, uint64_t value, struct candidates *found)
{
	struct emu_qp *qp = emu_find_qp(emu, ERDMA_GET(ERDMA_RQ_DB_QPN, value));
	struct emu_cq *cq = emu_find_cq(emu, ERDMA_GET(ERDMA_CQ_DB_CQN, value));

	*found = (struct candidates){ .qp = qp };
	if (qp && takes(place, EMU_PAGE_SQ, qp->page_set))
		found->queue = &qp->sq;
	if (qp && takes(place, EMU_PAGE_RQ, qp->page_set))
		found->queue = &qp->rq;
	if (cq && (value & ERDMA_CQ_DB_ARM) && takes(place, EMU_PAGE_CQ, cq->page_set))
		found->cq = cq;
	if (found->queue || found->cq)
		return true;
	emu_report_fault(emu, EMU_FAULT_DOORBELL,
			 "%#" PRIx64 " at %#x names no queue that belongs on that page", value,
			 place.offset);
	return false;
}

static bool
record_holds(struct emu *emu, struct emu_ring *record, uint64_t value)
{
	uint64_t recorded = 0;

	return emu_record_read(emu, record, &recorded) && recorded == value;
}

static void
report_mismatch(struct emu *emu, const struct emu_ring *record, uint32_t offset, uint64_t value)
{
	if (!record->broken)
		emu_report_fault(emu, EMU_FAULT_DOORBELL, "%#" PRIx64 " at %#x is not in the %s %u",
				 value, offset, record->name, record->number);
}

/* On a crossed page one value can look like both an RQ's and a CQ's; the records decide. */
static void
ring_queue(struct emu *emu, uint32_t offset, uint64_t value)
{
	struct candidates found;
	bool for_queue, for_cq;

	if (!find_candidates(emu, place_of(emu, offset), value, &found))
		return;
	for_queue = found.queue && record_holds(emu, &found.queue->record, value);
	for_cq = found.cq && record_holds(emu, &found.cq->record, value);
	if (for_queue)
		emu_queue_rung(found.qp, found.queue, value);
	if (for_cq)
		emu_cq_rung(emu, found.cq, value);
	if (for_queue || for_cq)
		return;
	if (found.cq)
		report_mismatch(emu, &found.cq->record, offset, value);
	else if (found.queue)
		report_mismatch(emu, &found.queue->record, offset, value);
}

static struct emu_eq *
eq_at(struct emu *emu, uint32_t offset)
{
	uint32_t eqn = (offset - ERDMA_REG_EQ_DOORBELL) / sizeof(uint64_t);

	if (offset == ERDMA_REG_AEQ_DOORBELL)
		return &emu_erdma(emu)->now.aeq;
	return eqn < ERDMA_MAX_VECTORS && emu_erdma(emu)->now.eqs[eqn].exists
		       ? &emu_erdma(emu)->now.eqs[eqn]
		       : NULL;
}

/* Without traps the driver may have moved on, so the record proves nothing. */
static bool
is_recorded(struct emu *emu, struct emu_ring *record, uint32_t offset, uint64_t value)
{
	if (!emu->host->traps || record_holds(emu, record, value))
		return true;
	report_mismatch(emu, record, offset, value);
	return false;
}

void
emu_doorbell_write(struct emu *emu, uint32_t offset, uint64_t value)
{
	struct emu_session *now = &emu_erdma(emu)->now;
	struct emu_eq *eq = eq_at(emu, offset);

	if (!now->running) {
		/* After a reset, a late interrupt's handler re-arms its EQs and the command CQ. */
		if (offset >= ERDMA_REG_CMD_SQ_DOORBELL && offset != ERDMA_REG_CMD_CQ_DOORBELL)
			emu_report_fault(emu, EMU_FAULT_DOORBELL, "%#x rung before init", offset);
	} else if (offset >= ERDMA_SQ_SPACE) {
		ring_queue(emu, offset, value);
	} else if (offset == ERDMA_REG_CMD_SQ_DOORBELL) {
		if (is_recorded(emu, &now->commands.record, offset, value))
			emu_queue_advance(emu, &now->commands, ERDMA_GET(ERDMA_CMD_DB_PI, value));
	} else if (offset == ERDMA_REG_CMD_CQ_DOORBELL) {
		if (is_recorded(emu, &now->command_cq.record, offset, value))
			emu_cq_rung(emu, &now->command_cq, value);
	} else if (!eq) {
		emu_report_fault(emu, EMU_FAULT_DOORBELL, "no EQ has its doorbell at %#x", offset);
	} else if (is_recorded(emu, &eq->record, offset, value)) {
		emu_eq_rung(emu, eq, value);
	}
}

/* What was last written to a doorbell in BAR memory, once; or 0. */
static uint64_t
take_doorbell(struct emu *emu, uint32_t offset)
{
	_Atomic uint64_t *word = (_Atomic uint64_t *)(emu->bar + offset);

	return plv_load(word) ? rte_le_to_cpu_64(atomic_exchange(word, 0)) : 0;
}

/* For doorbells that one queue has to itself, and whose values are never 0. */
static bool
scan_own_doorbell(struct emu *emu, uint32_t offset)
{
	uint64_t value = take_doorbell(emu, offset);

	if (value)
		emu_doorbell_write(emu, offset, value);
	return value != 0;
}

static bool
scan_cq(struct emu *emu, struct emu_cq *cq)
{
	uint64_t value;

	/* The arm counter makes each doorbell differ from the last. */
	if (!emu_record_read(emu, &cq->record, &value) || value == cq->last_record)
		return false;
	cq->last_record = value;
	emu_poll_list_activate(&emu_erdma(emu)->now.cq_list, &cq->entry, emu->rounds);
	if (value & ERDMA_CQ_DB_ARM)
		emu_cq_rung(emu, cq, value);
	return true;
}

/* Take a queue's doorbell, check it, and activate the queue that it names. */
static void
audit_doorbell(struct emu *emu, uint32_t offset)
{
	uint64_t value = take_doorbell(emu, offset);
	struct candidates found;

	if (!value || !find_candidates(emu, place_of(emu, offset), value, &found))
		return;
	if (found.queue)
		emu_qp_activate(found.qp);
	if (found.cq)
		emu_poll_list_activate(&emu_erdma(emu)->now.cq_list, &found.cq->entry, emu->rounds);
}

/* An SQ's doorbell names the last QP that rang there, which then need not wait for its turn. */
static void
audit_next_sq_page(struct emu *emu)
{
	uint32_t set = emu->rounds % emu_erdma(emu)->now.page_sets_used;
	uint32_t start = page_of(emu, set, EMU_PAGE_SQ) << emu_erdma(emu)->now.host_page_shift;

	for (uint32_t at = 0; at < ERDMA_PAGE_SIZE; at += ERDMA_SQ_DOORBELL_OFFSET(1))
		audit_doorbell(emu, start + at);
}

static void
scan_idle_queues(struct emu *emu)
{
	struct emu_poll_list *qps = &emu_erdma(emu)->now.qp_list,
			     *cqs = &emu_erdma(emu)->now.cq_list;

	if (emu_erdma(emu)->now.page_sets_used)
		audit_next_sq_page(emu);
	for (uint32_t n = RTE_MIN(qps->idle_count, EMU_TURNS_PER_ROUND); n; n--) {
		struct emu_poll_entry *turn = emu_poll_list_next_turn(qps);
		struct emu_qp *qp = container_of(turn, struct emu_qp, entry);

		emu_queue_scan(qp, &qp->sq);
		emu_queue_scan(qp, &qp->rq);
	}
	for (uint32_t n = RTE_MIN(cqs->idle_count, EMU_TURNS_PER_ROUND); n; n--) {
		struct emu_poll_entry *turn = emu_poll_list_next_turn(cqs);

		scan_cq(emu, container_of(turn, struct emu_cq, entry));
	}
}

uint32_t
emu_scan_rounds(const struct emu *emu)
{
	uint32_t most = RTE_MAX(emu_erdma(emu)->now.qp_list.idle_count,
				emu_erdma(emu)->now.cq_list.idle_count);

	return (most + EMU_TURNS_PER_ROUND - 1) / EMU_TURNS_PER_ROUND;
}

bool
emu_scan_doorbells(struct emu *emu)
{
	struct emu_queue *commands = &emu_erdma(emu)->now.commands;
	struct emu_poll_entry *each, *next;
	uint64_t value;
	bool rung;

	/*
	 * Commands are noticed first and served last, so that whatever the driver rang
	 * before a command takes effect before it.
	 */
	if (emu_record_read(emu, &commands->record, &value) && value != commands->last_record) {
		commands->last_record = value;
		emu_doorbell_write(emu, ERDMA_REG_CMD_SQ_DOORBELL, value);
	}
	rung = scan_own_doorbell(emu, ERDMA_REG_AEQ_DOORBELL);
	rung |= scan_own_doorbell(emu, ERDMA_REG_CMD_CQ_DOORBELL);
	for (uint32_t eqn = 0; eqn < emu->config.vectors; eqn++)
		rung |= scan_own_doorbell(emu, ERDMA_REG_EQ_DOORBELL + eqn * sizeof(uint64_t));
	if (unlikely(emu_erdma(emu)->now.qp_list.idle_count ||
		     emu_erdma(emu)->now.cq_list.idle_count))
		scan_idle_queues(emu);
	for (each = LIST_FIRST(&emu_erdma(emu)->now.cq_list.active); each; each = next) {
		next = LIST_NEXT(each, link);
		rung |= scan_cq(emu, container_of(each, struct emu_cq, entry));
		emu_poll_list_age(&emu_erdma(emu)->now.cq_list, each, emu->rounds);
	}
	return rung;
}

static uint32_t
audit_end(const struct emu *emu)
{
	return EMU_PAGE_SETS_START + (emu_erdma(emu)->now.page_sets_used * PAGES_PER_SET
				      << emu_erdma(emu)->now.host_page_shift);
}

static void
audit_page(struct emu *emu, uint32_t start)
{
	for (uint32_t offset = start; offset < start + ERDMA_PAGE_SIZE; offset += sizeof(uint64_t))
		audit_doorbell(emu, offset);
}

void
emu_audit_next_page(struct emu *emu)
{
	if (emu->host->traps)
		return;
	emu_erdma(emu)->audit_offset += ERDMA_PAGE_SIZE;
	if (emu_erdma(emu)->audit_offset >= audit_end(emu))
		emu_erdma(emu)->audit_offset = ERDMA_SQ_SPACE;
	audit_page(emu, emu_erdma(emu)->audit_offset);
}

/* Also runs before a queue goes, after which its last doorbell would look like a stray one. */
void
emu_audit_all_pages(struct emu *emu)
{
	if (emu->host->traps)
		return;
	for (uint32_t start = ERDMA_SQ_SPACE; start < audit_end(emu); start += ERDMA_PAGE_SIZE)
		audit_page(emu, start);
}

int
emu_page_set_of(struct emu *emu, uint32_t page, enum emu_page_role role)
{
	static const char *const roles[] = { "an SQ", "an RQ", "a CQ" };
	uint32_t set = (page - first_set_page(emu)) / PAGES_PER_SET;

	if (set >= EMU_MAX_PAGE_SETS || !emu_erdma(emu)->now.page_sets[set].allocated ||
	    page != page_of(emu, set, role))
		return emu_bad_command(emu, "page %u was not allocated as %s doorbell page", page,
				       roles[role]);
	return (int)set;
}

void
emu_page_set_count(struct emu *emu, int set, int change)
{
	if (set != EMU_FIXED_PAGES)
		emu_erdma(emu)->now.page_sets[set].users += change;
}

int
emu_cmd_conf_device(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	uint32_t shift = EMU_GET(ERDMA_CONF_PAGE_SHIFT, cmd->word.value);

	if (!EMU_GET(ERDMA_CONF_PAGE_VALID, cmd->word.value) ||
	    shift == emu_erdma(emu)->now.host_page_shift)
		return 0;
	if (shift < ERDMA_PAGE_SHIFT || shift > MAX_HOST_PAGE_SHIFT)
		return emu_bad_command(emu, "host pages of 2^%u bytes", shift);
	if (emu_erdma(emu)->now.page_sets_used)
		return emu_bad_command(emu, "the host's page size changes after ALLOC_DB");
	emu_erdma(emu)->now.host_page_shift = shift;
	return 0;
}

int
emu_cmd_alloc_db(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2])
{
	uint32_t sets =
		EMU_MAX_PAGE_SETS >> (emu_erdma(emu)->now.host_page_shift - ERDMA_PAGE_SHIFT);
	uint32_t set = 0;

	if (EMU_GET(ERDMA_DB_ALL, cmd->word.value) != ERDMA_DB_ALL)
		return emu_bad_command(emu, "ALLOC_DB does not ask for all three pages");
	while (set < sets && emu_erdma(emu)->now.page_sets[set].allocated)
		set++;
	if (set == sets)
		return -ENOSPC;
	emu_erdma(emu)->now.page_sets[set].allocated = true;
	emu_erdma(emu)->now.page_sets_used = RTE_MAX(emu_erdma(emu)->now.page_sets_used, set + 1);
	result[0] = ERDMA_PUT(ERDMA_DB_SQ_PAGE, page_of(emu, set, EMU_PAGE_SQ)) |
		    ERDMA_PUT(ERDMA_DB_RQ_PAGE, page_of(emu, set, EMU_PAGE_RQ)) |
		    ERDMA_PUT(ERDMA_DB_CQ_PAGE, page_of(emu, set, EMU_PAGE_CQ));
	return 0;
}

int
emu_cmd_free_db(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	const struct erdma_cmd_free_db *in = &cmd->free_db;
	int set = emu_page_set_of(emu, rte_le_to_cpu_16(in->sq_page), EMU_PAGE_SQ);

	if (set < 0)
		return set;
	if (rte_le_to_cpu_16(in->rq_page) != page_of(emu, set, EMU_PAGE_RQ) ||
	    rte_le_to_cpu_16(in->cq_page) != page_of(emu, set, EMU_PAGE_CQ))
		return emu_bad_command(emu, "FREE_DB names pages that were not allocated together");
	if (emu_erdma(emu)->now.page_sets[set].users)
		return emu_bad_command(emu, "FREE_DB names pages that queues still use");
	emu_erdma(emu)->now.page_sets[set].allocated = false;
	return 0;
}
