/* SPDX-License-Identifier: BSD-3-Clause */
#include "rig.h"

#include <stdio.h>

#define BUS_BASE UINT64_C(0x4500000000)
#define MEMORY_SIZE ((size_t)512 * CX_PAGE_SIZE)
#define CHAIN_SIZE ((size_t)16 * CX_MAILBOX_ALIGNMENT)
#define LOG_EQ_DEPTH 6
#define LATE_PAGES 3
#define TOKEN 0x5a
#define DEADLINE_NS (30 * PLV_SECOND)

bool rig_trapped = true, rig_untrapped = false;

static void *
host_map(struct emu_host *host, uint64_t iova, bool write __rte_unused, uint64_t *run)
{
	struct rig *rig = container_of(host, struct rig, host);
	uint64_t offset = iova - BUS_BASE;

	if (offset >= rig->used)
		return NULL;
	*run = rig->used - offset;
	return rig->memory + offset;
}

static void
host_interrupt(struct emu_host *host, unsigned int vector __rte_unused)
{
	container_of(host, struct rig, host)->interrupts++;
}

static void
take_log(void *context, enum plv_log_level level __rte_unused, const char *text)
{
	struct rig *rig = context;

	snprintf(rig->last_line, sizeof(rig->last_line), "%s", text);
}

void *
rig_alloc(struct rig *rig, size_t pages)
{
	void *memory = rig->memory + rig->used;

	rig->used += pages * CX_PAGE_SIZE;
	assert_true(rig->used <= MEMORY_SIZE);
	return memset(memory, 0, pages * CX_PAGE_SIZE);
}

uint64_t
rig_iova(const struct rig *rig, const void *memory)
{
	return BUS_BASE + RTE_PTR_DIFF(memory, rig->memory);
}

static void
write_bar(struct rig *rig, uint32_t offset, const void *bytes, unsigned int size)
{
	uint64_t value = 0;

	memcpy(rig->host.traps ? (void *)&value : (uint8_t *)emu_bar(rig->emu) + offset, bytes,
	       size);
	if (rig->host.traps)
		emu_bar_write(rig->emu, offset, value, size);
}

void
rig_write32(struct rig *rig, uint32_t offset, uint32_t value)
{
	write_bar(rig, offset, &(rte_be32_t){ rte_cpu_to_be_32(value) }, sizeof(value));
}

/* As under plv-emu, the model runs between any two writes. */
void
rig_write_uar(struct rig *rig, uint32_t offset, const void *bytes, size_t length)
{
	for (uint32_t at = 0; at < length; at += sizeof(uint64_t)) {
		write_bar(rig, rig->uar * CX_PAGE_SIZE + offset + at, (const uint8_t *)bytes + at,
			  sizeof(uint64_t));
		emu_run(rig->emu);
	}
}

void
rig_settle(struct rig *rig)
{
	int fd;

	for (int quiet = 0, round = 0; quiet < 3 && round < 1000; round++)
		quiet = emu_run(rig->emu) || !emu_prepare_sleep(rig->emu, &fd) ? 0 : quiet + 1;
}

void
rig_expect_fault(struct rig *rig, enum emu_fault kind, const char *text)
{
	rig_settle(rig);
	if (emu_stats(rig->emu)->faults != ++rig->expected_faults ||
	    !strstr(rig->last_line, emu_fault_names[kind]) || !strstr(rig->last_line, text))
		fail_msg("\"%s\" is not the one new %s fault, about \"%s\"", rig->last_line,
			 emu_fault_names[kind], text);
}

struct command
command_of(enum cx_command opcode, uint32_t in_length, uint32_t number)
{
	struct command command = { .in_length = in_length, .out_length = sizeof(command.out) };

	cx_set(command.in, CX_IN_OPCODE, opcode);
	cx_set(command.in, CX_NUMBER, number);
	return command;
}

void
command_add_page(struct command *command, uint64_t iova)
{
	cx_set64(command->in + command->in_length, 0, iova);
	command->in_length += sizeof(iova);
}

static void
make_chain(struct rig *rig, uint8_t *chain, const uint8_t *data, size_t length)
{
	uint32_t number = 0;

	for (size_t at = CX_SLOT_DATA; at < length; at += CX_MAILBOX_DATA, number++) {
		struct cx_mailbox *box = (struct cx_mailbox *)chain;

		chain += CX_MAILBOX_ALIGNMENT;
		*box = (struct cx_mailbox){ .next = rte_cpu_to_be_64(rig_iova(rig, chain)),
					    .number = rte_cpu_to_be_32(number),
					    .token = TOKEN };
		memcpy(box->data, data + at, RTE_MIN(length - at, sizeof(box->data)));
	}
}

void
rig_load(struct rig *rig, const struct command *command)
{
	*rig->slot = (struct cx_slot){
		.type = CX_SLOT_TYPE,
		.in_length = rte_cpu_to_be_32(command->in_length),
		.in_mailbox = rte_cpu_to_be_64(rig_iova(rig, rig->mailboxes)),
		.out_length = rte_cpu_to_be_32(command->out_length),
		.out_mailbox = rte_cpu_to_be_64(rig_iova(rig, rig->mailboxes + CHAIN_SIZE)),
		.token = TOKEN,
		.status_owner = CX_SLOT_BUSY,
	};
	memcpy(rig->slot->in, command->in, CX_SLOT_DATA);
	make_chain(rig, rig->mailboxes, command->in, command->in_length);
	make_chain(rig, rig->mailboxes + CHAIN_SIZE, command->out, command->out_length);
}

int
rig_ring(struct rig *rig)
{
	rig_write32(rig, CX_REG_COMMAND_DOORBELL, 1);
	emu_run(rig->emu);
	assert_false(rig->slot->status_owner & CX_SLOT_BUSY);
	return rig->slot->status_owner >> 1;
}

int
rig_try(struct rig *rig, struct command *command)
{
	rig_load(rig, command);
	assert_int_equal(rig_ring(rig), CX_DELIVERED);
	memcpy(command->out, rig->slot->out, CX_SLOT_DATA);
	memcpy(command->out + CX_SLOT_DATA, rig->mailboxes + CHAIN_SIZE,
	       sizeof(command->out) - CX_SLOT_DATA);
	return (int)cx_get(command->out, CX_OUT_STATUS);
}

uint32_t
rig_run(struct rig *rig, struct command *command)
{
	if (rig_try(rig, command) != CX_OK)
		fail_msg("command %#x: %s", cx_get(command->in, CX_IN_OPCODE), rig->last_line);
	return cx_get(command->out, CX_NUMBER);
}

uint32_t
rig_run_short(struct rig *rig, enum cx_command opcode, uint32_t number)
{
	struct command command = command_of(opcode, CX_SHORT_SIZE, number);

	return rig_run(rig, &command);
}

struct rig *
rig_power_on(void **state, const char *soft)
{
	struct rig *rig = calloc(1, sizeof(*rig));
	struct emu_config config;
	PLV_DEVARGS(args);

	assert_non_null(rig);
	rig->host = (struct emu_host){ host_map, host_interrupt, *(bool *)*state };
	rig->memory = aligned_alloc(CX_PAGE_SIZE, MEMORY_SIZE);
	assert_non_null(rig->memory);
	assert_int_equal(plv_devargs_parse("emu,model=mlx5", &args), 0);
	assert_int_equal(emu_config_parse(&args, &config), 0);
	assert_int_equal(plv_device_open(soft, &rig->soft), 0);
	assert_int_equal(emu_create(&config, &rig->host, rig->soft, &rig->emu), 0);
	plv_log_set_sink(take_log, rig);
	rig->slot = rig_alloc(rig, 1);
	rig->mailboxes = rig_alloc(rig, 2 * CHAIN_SIZE / CX_PAGE_SIZE);
	rig_write32(rig, CX_REG_QUEUE_HIGH, (uint32_t)(BUS_BASE >> 32));
	rig_write32(rig, CX_REG_QUEUE_LOW, (uint32_t)BUS_BASE);
	return rig;
}

void
rig_give_pages(struct rig *rig, uint32_t which)
{
	struct command query = command_of(CX_CMD_QUERY_PAGES, CX_SHORT_SIZE, 0);
	struct command give = command_of(CX_CMD_MANAGE_PAGES, CX_SHORT_SIZE, 0);

	cx_set(query.in, CX_IN_MODIFIER, which);
	rig_run(rig, &query);
	cx_set(give.in, CX_IN_MODIFIER, CX_GIVE_PAGES);
	cx_copy(give.in, query.out, CX_PAGES_COUNT);
	for (uint32_t i = 0; i < cx_get(give.in, CX_PAGES_COUNT); i++)
		command_add_page(&give, rig_iova(rig, rig_alloc(rig, 1)));
	rig_run(rig, &give);
}

void
rig_set_roce(struct rig *rig, bool on)
{
	struct command command =
		command_of(CX_CMD_MODIFY_NIC_VPORT_CONTEXT, CX_MODIFY_VPORT_SIZE, 0);

	cx_set(command.in, CX_VPORT_CHANGE_ROCE, 1);
	cx_set(command.in, CX_MODIFY_VPORT_DATA + CX_VPORT_ROCE, on);
	rig_run(rig, &command);
}

static const uint8_t *
own_gid(const struct rig *rig)
{
	return rig->soft->port.gids[0].raw;
}

static void
start_firmware(struct rig *rig)
{
	struct command command = command_of(CX_CMD_SET_HCA_CAP, CX_SHORT_SIZE + CX_CAPS_SIZE, 0);

	rig_run_short(rig, CX_CMD_ENABLE_HCA, 0);
	rig_run_short(rig, CX_CMD_SET_ISSI, CX_ISSI);
	rig_give_pages(rig, CX_BOOT_PAGES);
	cx_set(command.in, CX_IN_MODIFIER, CX_CAPS_ATOMIC << 1);
	cx_set(command.in, CX_DATA + CX_ATOMIC_CAP_HOST_ORDER, 1);
	rig_run(rig, &command);
	rig_give_pages(rig, CX_INIT_PAGES);
	command = command_of(CX_CMD_INIT_HCA, CX_INIT_HCA_SIZE, 0);
	rig_run(rig, &command);
	/* What the first QP would wait for. */
	command = command_of(CX_CMD_MANAGE_PAGES, CX_SHORT_SIZE, 0);
	cx_set(command.in, CX_IN_MODIFIER, CX_GIVE_PAGES);
	cx_set(command.in, CX_PAGES_COUNT, LATE_PAGES);
	for (int i = 0; i < LATE_PAGES; i++)
		command_add_page(&command, rig_iova(rig, rig_alloc(rig, 1)));
	rig_run(rig, &command);
}

static void
create_eq(struct rig *rig)
{
	struct command command = command_of(CX_CMD_CREATE_EQ, CX_LONG_SIZE, 0);

	rig->events = rig_alloc(rig, 1);
	rig->events_taken = 0;
	for (uint32_t i = 0; i < 1u << LOG_EQ_DEPTH; i++)
		rig->events[i].owner = CX_OWNER;
	cx_set(command.in, CX_DATA + CX_RING_LOG_DEPTH, LOG_EQ_DEPTH);
	cx_set(command.in, CX_DATA + CX_RING_UAR, rig->uar);
	cx_set64(command.in, CX_EQ_EVENTS,
		 ~(RTE_BIT64(CX_EVENT_COMMAND) | RTE_BIT64(CX_EVENT_ESTABLISHED)));
	command_add_page(&command, rig_iova(rig, rig->events));
	rig->eq = rig_run(rig, &command);
}

void
rig_start(struct rig *rig)
{
	struct command command = command_of(CX_CMD_SET_ROCE_ADDRESS, CX_SET_GID_SIZE, 0);

	start_firmware(rig);
	rig_set_roce(rig, true);
	memcpy(cx_at(command.in, CX_GID), own_gid(rig), sizeof(struct plv_gid));
	cx_set(command.in, CX_GID_VERSION, CX_ROCE_V2);
	rig_run(rig, &command);
	rig->uar = rig_run_short(rig, CX_CMD_ALLOC_UAR, 0);
	rig->pd = rig_run_short(rig, CX_CMD_ALLOC_PD, 0);
	create_eq(rig);
	command = rig_describe_key(rig, CX_KEY_PHYSICAL);
	cx_set(command.in, CX_DATA + CX_MKC_WHOLE_SPACE, 1);
	rig->key = rig_run(rig, &command) << 8;
}

struct rig *
rig_open(void **state)
{
	struct rig *rig = rig_power_on(state, "shm");

	rig_start(rig);
	return rig;
}

void
rig_close(struct rig *rig)
{
	rig_settle(rig);
	if (emu_stats(rig->emu)->faults != rig->expected_faults)
		fail_msg("%s", rig->last_line);
	emu_destroy(rig->emu);
	plv_log_set_sink(NULL, NULL);
	assert_int_equal(plv_device_close(rig->soft), 0);
	free(rig->memory);
	free(rig);
}

struct command
rig_describe_key(struct rig *rig, enum cx_key_mode mode)
{
	static const uint32_t flags[] = { CX_MKC_UMR_ENABLED,  CX_MKC_LOCAL_READ,
					  CX_MKC_LOCAL_WRITE,  CX_MKC_REMOTE_READ,
					  CX_MKC_REMOTE_WRITE, CX_MKC_ATOMIC };
	struct command command = command_of(CX_CMD_CREATE_MKEY, CX_LONG_SIZE, 0);
	uint8_t *context = cx_at(command.in, CX_DATA);

	for (size_t i = 0; i < RTE_DIM(flags); i++)
		cx_set(context, flags[i], 1);
	cx_set(context, CX_MKC_MODE, mode);
	cx_set(context, CX_MKC_QPN, CX_ANY_QP);
	cx_set(context, CX_MKC_PD, rig->pd);
	if (mode != CX_KEY_PHYSICAL) {
		cx_set(context, CX_MKC_FREE, 1);
		cx_set(context, CX_MKC_TABLE_SIZE, 4);
		cx_set(context, CX_MKC_PAGE_SHIFT, CX_PAGE_SHIFT);
	}
	return command;
}

struct command
rig_describe_cq(struct rig *rig, struct rig_cq *cq)
{
	struct command command = command_of(CX_CMD_CREATE_CQ, CX_LONG_SIZE, 0);
	uint8_t *context = cx_at(command.in, CX_DATA);

	*cq = (struct rig_cq){ .entries = rig_alloc(rig, 1) };
	cq->record = (struct cx_cq_record *)(cq->entries + RIG_DEPTH);
	cq->record->arm = RTE_BE32(CX_ARM_NEVER);
	for (uint32_t i = 0; i < RIG_DEPTH; i++)
		cq->entries[i].kind_owner = CX_CQE_INVALID << CX_CQE_KIND_SHIFT;
	cx_set(context, CX_RING_LOG_DEPTH, RIG_LOG_DEPTH);
	cx_set(context, CX_RING_UAR, rig->uar);
	cx_set(context, CX_CQC_EQ, rig->eq);
	cx_set64(context, CX_CQC_RECORD, rig_iova(rig, cq->record));
	command_add_page(&command, rig_iova(rig, cq->entries));
	return command;
}

/* One page holds the RQ, the SQ and the record. */
static struct rig_qp
queues_of(struct rig *rig, enum cx_qp_type type)
{
	struct rig_qp qp = { .type = type, .receives = rig_alloc(rig, 1) };
	struct command command = rig_describe_cq(rig, &qp.cq);

	qp.cq.number = rig_run(rig, &command);
	qp.sends = qp.receives + (type == CX_QP_DCI ? 0 : RIG_DEPTH * RIG_RECEIVE_SIZE);
	qp.record = (struct cx_queue_record *)(qp.sends + (size_t)RIG_DEPTH * CX_BLOCK_SIZE);
	return qp;
}

struct command
rig_describe_qp(struct rig *rig, struct rig_qp *qp, enum cx_qp_type type)
{
	struct command command = command_of(CX_CMD_CREATE_QP, CX_LONG_SIZE, 0);
	uint8_t *context = cx_at(command.in, CX_QP_DATA);

	*qp = queues_of(rig, type);
	cx_set(context, CX_QPC_TYPE, type);
	cx_set(context, CX_QPC_PD, rig->pd);
	cx_set(context, CX_QPC_UAR, rig->uar);
	cx_set(context, CX_QPC_USER_INDEX, RIG_USER_INDEX);
	cx_set(context, CX_QPC_CLOCK, 1);
	cx_set(context, CX_QPC_FAST_REGISTRATION, 1);
	cx_set(context, CX_QPC_RQ_TYPE, type == CX_QP_DCI ? CX_RQ_NONE : CX_RQ_OWN);
	cx_set(context, CX_QPC_LOG_RQ_DEPTH, RIG_LOG_DEPTH);
	cx_set(context, CX_QPC_LOG_RQ_SEGMENTS, rte_log2_u32(RIG_RECEIVE_SIZE / CX_SEGMENT_SIZE));
	cx_set(context, CX_QPC_LOG_SQ_DEPTH, RIG_LOG_DEPTH);
	cx_set(context, CX_QPC_SEND_CQ, qp->cq.number);
	cx_set(context, CX_QPC_RECEIVE_CQ, qp->cq.number);
	cx_set64(context, CX_QPC_RECORD, rig_iova(rig, qp->record));
	command_add_page(&command, rig_iova(rig, qp->receives));
	return command;
}

struct rig_qp
rig_qp(struct rig *rig, enum cx_qp_type type)
{
	struct rig_qp qp;
	struct command command = rig_describe_qp(rig, &qp, type);

	qp.number = rig_run(rig, &command);
	return qp;
}

struct rig_qp
rig_srq(struct rig *rig)
{
	struct command command = command_of(CX_CMD_CREATE_RMP, CX_LONG_SIZE, 0);
	uint8_t *context = cx_at(command.in, CX_WQ_DATA);
	struct rig_qp srq = queues_of(rig, CX_QP_RC);

	cx_set(context, CX_WQC_STATE, CX_WQ_READY);
	cx_set(context, CX_WQC_PD, rig->pd);
	cx_set(context, CX_WQC_LOG_DEPTH, RIG_LOG_DEPTH);
	cx_set(context, CX_WQC_LOG_STRIDE, rte_log2_u32(RIG_RECEIVE_SIZE));
	cx_set64(context, CX_WQC_RECORD, rig_iova(rig, srq.record));
	command_add_page(&command, rig_iova(rig, srq.receives));
	srq.number = rig_run(rig, &command);
	return srq;
}

struct rig_qp
rig_dct(struct rig *rig, const struct rig_qp *srq)
{
	struct command command = command_of(CX_CMD_CREATE_DCT, CX_DCT_COMMAND_SIZE, 0);
	uint8_t *context = cx_at(command.in, CX_DATA);
	struct rig_qp dct = queues_of(rig, CX_QP_DCT);

	cx_set(context, CX_DCTC_PD, rig->pd);
	cx_set(context, CX_DCTC_CQ, dct.cq.number);
	cx_set(context, CX_DCTC_SRQ, srq->number);
	cx_set(context, CX_DCTC_REMOTE_WRITE, 1);
	cx_set(context, CX_DCTC_MTU, 3);
	cx_set(context, CX_DCTC_PORT, 1);
	cx_set(context, CX_DCTC_RNR_TIMER, 1);
	cx_set64(context, CX_DCTC_KEY, RIG_DC_KEY);
	dct.number = rig_run(rig, &command);
	return dct;
}

struct command
rig_describe_move(struct rig *rig, enum cx_command opcode, const struct rig_qp *qp, uint32_t peer)
{
	struct command command = command_of(opcode, CX_LONG_SIZE, qp->number);
	uint8_t *context = cx_at(command.in, CX_QP_DATA);

	cx_set(context, CX_QPC_PORT, 1);
	cx_set(context, CX_QPC_QKEY, RIG_QKEY);
	cx_set(context, CX_QPC_REMOTE_READ, 1);
	cx_set(context, CX_QPC_REMOTE_WRITE, 1);
	cx_set(context, CX_QPC_ATOMIC, 1);
	cx_set(context, CX_QPC_ATOMIC_MODE, CX_STANDARD_ATOMICS);
	cx_set(context, CX_QPC_MTU, 3);
	cx_set(context, CX_QPC_REMOTE_QPN, peer);
	cx_set(context, CX_QPC_RNR_TIMER, 1);
	cx_set(context, CX_QPC_RNR_RETRY, 7);
	memcpy(cx_at(context, CX_QPC_REMOTE_GID), own_gid(rig), sizeof(struct plv_gid));
	return command;
}

void
rig_connect(struct rig *rig, const struct rig_qp *qp, uint32_t peer)
{
	for (int opcode = CX_CMD_RST2INIT_QP; opcode <= CX_CMD_RTR2RTS_QP; opcode++) {
		struct command command = rig_describe_move(rig, opcode, qp, peer);

		rig_run(rig, &command);
	}
}

struct rig_qp
rig_loop(struct rig *rig)
{
	struct rig_qp qp = rig_qp(rig, CX_QP_RC);

	rig_connect(rig, &qp, qp.number);
	return qp;
}

struct wqe
wqe_of(const struct rig_qp *qp, enum cx_opcode opcode)
{
	return (struct wqe){
		.control = {
			.index_opcode = rte_cpu_to_be_32(qp->send_pi << CX_CONTROL_SHIFT | opcode),
			.qpn_size = rte_cpu_to_be_32(qp->number << CX_CONTROL_SHIFT | 1),
			.flags = RTE_BE32(CX_WQE_SIGNALED),
		},
		.length = CX_SEGMENT_SIZE,
	};
}

struct wqe
umr_of(const struct rig_qp *qp, uint32_t key, uint8_t flags, uint64_t changes, uint64_t start,
       uint64_t length)
{
	const struct cx_umr umr = { .flags = flags,
				    .length = rte_cpu_to_be_16(length ? 4 : 0),
				    .changes = rte_cpu_to_be_64(changes) };
	struct wqe wqe = wqe_of(qp, CX_OP_UMR);
	uint8_t context[CX_MKC_SIZE] = { 0 };

	cx_set(context, CX_MKC_FREE, !length);
	cx_set(context, CX_MKC_KEY_BYTE, key);
	cx_set(context, CX_MKC_REMOTE_INVALIDATE, 1);
	cx_set64(context, CX_MKC_START, start);
	cx_set64(context, CX_MKC_LENGTH, length);
	wqe.control.imm = rte_cpu_to_be_32(key);
	wqe_add(&wqe, &umr, sizeof(umr));
	wqe_add(&wqe, context, sizeof(context));
	return wqe;
}

void
wqe_add(struct wqe *wqe, const void *segments, size_t length)
{
	uint32_t count = (uint32_t)RTE_ALIGN_CEIL(length, CX_SEGMENT_SIZE) / CX_SEGMENT_SIZE;

	assert_true(wqe->length + length <= sizeof(wqe->bytes));
	memcpy(wqe->bytes + wqe->length, segments, length);
	wqe->length += count * CX_SEGMENT_SIZE;
	wqe->control.qpn_size = rte_cpu_to_be_32(rte_be_to_cpu_32(wqe->control.qpn_size) + count);
}

void
wqe_add_av(struct rig *rig, struct wqe *wqe, uint32_t qpn, uint64_t key)
{
	struct cx_av av = { .dc_key = rte_cpu_to_be_64(key),
			    .remote_qpn = rte_cpu_to_be_32(CX_AV_EXTENDED | qpn) };

	memcpy(av.gid, own_gid(rig), sizeof(av.gid));
	wqe_add(wqe, &av, sizeof(av));
}

void
wqe_add_remote(struct wqe *wqe, uint64_t addr, uint32_t key)
{
	const struct cx_remote remote = { rte_cpu_to_be_64(addr), rte_cpu_to_be_32(key), 0 };

	wqe_add(wqe, &remote, sizeof(remote));
}

struct cx_pointer
rig_pointer(struct rig *rig, const void *memory, uint32_t length)
{
	return (struct cx_pointer){ rte_cpu_to_be_32(length), rte_cpu_to_be_32(rig->key),
				    rte_cpu_to_be_64(rig_iova(rig, memory)) };
}

void
wqe_add_data(struct rig *rig, struct wqe *wqe, const void *memory, uint32_t length)
{
	const struct cx_pointer pointer = rig_pointer(rig, memory, length);

	wqe_add(wqe, &pointer, sizeof(pointer));
}

void
rig_stage(struct rig_qp *qp, const struct wqe *wqe)
{
	for (uint32_t at = 0; at < wqe->length; at += CX_BLOCK_SIZE)
		memcpy(qp->sends + (size_t)(qp->send_pi++ % RIG_DEPTH) * CX_BLOCK_SIZE,
		       wqe->bytes + at, CX_BLOCK_SIZE);
	qp->record->sends = rte_cpu_to_be_32(qp->send_pi);
}

void
rig_post(struct rig *rig, struct rig_qp *qp, const struct wqe *wqe)
{
	rig_stage(qp, wqe);
	rig_write_uar(rig, CX_UAR_SEND, wqe->bytes, sizeof(uint64_t));
}

/* In two pieces, of which the first has one byte. */
void
rig_post_receive(struct rig *rig, struct rig_qp *qp, void *memory, uint32_t length)
{
	const struct cx_pointer list[] = { rig_pointer(rig, memory, 1),
					   rig_pointer(rig, (char *)memory + 1, length - 1),
					   { .key = RTE_BE32(CX_END_OF_LIST_KEY) } };

	memcpy(qp->receives + (size_t)(qp->receive_pi++ % RIG_DEPTH) * RIG_RECEIVE_SIZE, list,
	       sizeof(list));
	qp->record->receives = rte_cpu_to_be_32(qp->receive_pi);
}

void
rig_post_shared(struct rig *rig, struct rig_qp *srq, uint16_t slot, uint16_t next, void *memory)
{
	const struct {
		struct cx_srq_link link;
		struct cx_pointer data, end;
	} wqe = { { .next = rte_cpu_to_be_16(next) },
		  rig_pointer(rig, memory, 100),
		  { .key = RTE_BE32(CX_END_OF_LIST_KEY) } };

	memcpy(srq->receives + (size_t)slot * RIG_RECEIVE_SIZE, &wqe, sizeof(wqe));
	srq->record->receives = rte_cpu_to_be_32(++srq->receive_pi);
}

static bool
has_entry(const struct rig_cq *cq)
{
	uint8_t kind_owner = cq->entries[cq->ci % RIG_DEPTH].kind_owner;

	return kind_owner >> CX_CQE_KIND_SHIFT != CX_CQE_INVALID &&
	       (kind_owner & CX_OWNER) == (cq->ci >> RIG_LOG_DEPTH & 1);
}

bool
rig_cq_is_empty(struct rig *rig, const struct rig_cq *cq)
{
	rig_settle(rig);
	return !has_entry(cq);
}

static void
run_before(struct rig *rig, uint64_t deadline)
{
	if (plv_now_ns() > deadline)
		fail_msg("nothing came; the last message was \"%s\"", rig->last_line);
	rig_settle(rig);
}

struct cx_cqe
rig_poll(struct rig *rig, struct rig_cq *cq, enum cx_cqe_kind kind)
{
	struct cx_cqe cqe;

	for (uint64_t deadline = plv_now_ns() + DEADLINE_NS; !has_entry(cq);)
		run_before(rig, deadline);
	cqe = cq->entries[cq->ci++ % RIG_DEPTH];
	cq->record->consumed = rte_cpu_to_be_32(cq->ci);
	if (cqe.kind_owner >> CX_CQE_KIND_SHIFT != kind)
		fail_msg("a completion of kind %u, not %u, with syndrome %#x",
			 cqe.kind_owner >> CX_CQE_KIND_SHIFT, kind, cqe.syndrome);
	return cqe;
}

struct cx_eqe
rig_event(struct rig *rig, enum cx_event type)
{
	const struct cx_eqe *eqe = &rig->events[rig->events_taken++];

	for (uint64_t deadline = plv_now_ns() + DEADLINE_NS; eqe->owner & CX_OWNER;)
		run_before(rig, deadline);
	assert_int_equal(eqe->type, type);
	return *eqe;
}

uint32_t
rig_state(struct rig *rig, const struct rig_qp *qp)
{
	struct command command = command_of(CX_CMD_QUERY_QP, CX_SHORT_SIZE, qp->number);

	rig_run(rig, &command);
	return cx_get(command.out, CX_QP_DATA + CX_QPC_STATE);
}
