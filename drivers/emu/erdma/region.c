/* SPDX-License-Identifier: BSD-3-Clause */
/* Protection domains and regions. Their bytes are found through the driver's tables. */
#include "emu/erdma/internal.h"
#include "mtt/mtt.h"
#include "soft/soft.h"

/* How many entries a walk reads, in the hope that their pages are adjacent. */
#define LOOKAHEAD 8
#define STREAMING_LOOKAHEAD PLV_MTT_TABLE_ENTRIES

struct emu_mr {
	struct emu_tlb_entry tlb[2]; /* by virtual address: for reading, for writing */
	struct emu *emu;
	struct plv_mr *soft;
	uint32_t index;
	uint32_t pd;
	uint32_t access; /* of its latest registration */
	enum erdma_mr_type type;
	struct plv_mtt_shape shape;
	uint64_t fast_table;
	uint32_t fast_capacity;
	LIST_ENTRY(emu_mr) link;
};

int
emu_pd_get(struct emu *emu, uint32_t number, struct plv_pd **soft)
{
	struct emu_pd *pd;
	int err;

	if (number >= ERDMA_MAX_PD)
		return emu_bad_command(emu, "PD number %u is out of range", number);
	pd = &emu_erdma(emu)->objects->pds[number];
	err = pd->users ? 0 : plv_pd_create(emu->soft, &pd->soft);
	if (err)
		return err;
	pd->users++;
	*soft = pd->soft;
	return 0;
}

void
emu_pd_put(struct emu *emu, uint32_t number)
{
	struct emu_pd *pd = &emu_erdma(emu)->objects->pds[number];

	if (--pd->users == 0)
		plv_pd_destroy(pd->soft);
}

static bool
read_table(void *context, uint64_t iova, void *to, size_t length)
{
	struct emu_host *host = context;
	uint64_t run;
	const void *from = host->map(host, iova, false, &run);

	if (!from || run < length)
		return false;
	memcpy(to, from, length);
	return true;
}

/* Where `addr` is on the bus, and how far the pages go on without a gap. */
static bool
walk(struct emu_mr *mr, uint64_t addr, uint64_t lookahead, struct plv_dma_run *run)
{
	const struct plv_mtt_reader reader = { read_table, mr->emu->host };
	const struct plv_mtt_shape *shape = &mr->shape;
	uint64_t first = (addr >> shape->page_shift) - (shape->start >> shape->page_shift);
	uint64_t count = RTE_MIN(lookahead, shape->page_count - first);
	uint64_t size = UINT64_C(1) << shape->page_shift;
	uint64_t pages[STREAMING_LOOKAHEAD];
	uint64_t adjacent = 1;
	int err = plv_mtt_read_pages(shape, &reader, first, count, pages);

	/* A bad entry is a fault only when its own page is wanted. */
	if (err) {
		count = 1;
		err = plv_mtt_read_pages(shape, &reader, first, count, pages);
	}
	if (err) {
		emu_report_fault(mr->emu, err == -EFAULT ? EMU_FAULT_DMA : EMU_FAULT_TABLE,
				 "region %u: %s", mr->index, plv_last_error());
		return false;
	}
	while (adjacent < count && pages[adjacent] == pages[0] + adjacent * size)
		adjacent++;
	*run = (struct plv_dma_run){ pages[0] + addr % size, adjacent * size - addr % size };
	return true;
}

static __rte_noinline void *
fill_tlb(struct emu_mr *mr, uint64_t addr, bool write, uint64_t *run)
{
	struct emu_tlb_entry *tlb = &mr->tlb[write];
	bool streaming = addr == tlb->start + tlb->length;
	struct plv_dma_run bus = { addr, UINT64_MAX };
	uint8_t *host;

	if (mr->type != ERDMA_MR_DMA &&
	    !walk(mr, addr, streaming ? STREAMING_LOOKAHEAD : LOOKAHEAD, &bus))
		return NULL;
	host = emu_map(mr->emu, bus.iova, write, 1, run, "region", mr->index);
	if (!host)
		return NULL;
	*run = RTE_MIN(*run, bus.length);
	*tlb = (struct emu_tlb_entry){ addr, *run, host, mr->emu->epoch };
	return host;
}

static void *
translate(void *context, uint64_t addr, bool write, uint64_t *run)
{
	struct emu_mr *mr = context;
	const struct emu_tlb_entry *tlb = &mr->tlb[write];
	uint64_t offset = addr - tlb->start;

	if (unlikely(offset >= tlb->length || tlb->epoch != mr->emu->epoch))
		return fill_tlb(mr, addr, write, run);
	*run = tlb->length - offset;
	return tlb->host + offset;
}

static uint32_t
access_of(uint32_t rights)
{
	return (rights & ERDMA_RIGHT_LOCAL_WRITE ? PLV_ACCESS_LOCAL_WRITE : 0) |
	       (rights & ERDMA_RIGHT_REMOTE_WRITE ? PLV_ACCESS_REMOTE_WRITE : 0) |
	       (rights & ERDMA_RIGHT_REMOTE_READ ? PLV_ACCESS_REMOTE_READ : 0) |
	       (rights & ERDMA_RIGHT_REMOTE_ATOMIC ? PLV_ACCESS_REMOTE_ATOMIC : 0);
}

static int
adopt(struct emu_mr *mr, struct plv_pd *pd, uint32_t key, uint32_t access)
{
	const struct soft_region region = {
		.key = key,
		.access = access,
		.iova = mr->shape.start,
		.length = mr->type == ERDMA_MR_DMA ? UINT64_MAX : mr->shape.length,
		.translate = translate,
		.context = mr,
		.any_pd = key == EMU_LOCAL_DMA_KEY,
		.fast = mr->type == ERDMA_MR_FAST,
	};

	mr->access = access;
	return soft_mr_adopt(pd, &region, &mr->soft);
}

int
emu_local_dma_create(struct emu *emu)
{
	struct emu_mr *mr = plv_zalloc(sizeof(*mr));

	if (!mr)
		return plv_fail(ENOMEM, "no memory for the model");
	*mr = (struct emu_mr){ .emu = emu, .index = EMU_MAX_MR, .type = ERDMA_MR_DMA };
	emu_erdma(emu)->local_dma = mr;
	return plv_pd_create(emu->soft, &emu_erdma(emu)->own_pd)
		       ?: adopt(mr, emu_erdma(emu)->own_pd, EMU_LOCAL_DMA_KEY,
				PLV_ACCESS_LOCAL_WRITE);
}

void
emu_local_dma_destroy(struct emu *emu)
{
	if (emu_erdma(emu)->local_dma && emu_erdma(emu)->local_dma->soft)
		plv_mr_dereg(emu_erdma(emu)->local_dma->soft);
	if (emu_erdma(emu)->own_pd)
		plv_pd_destroy(emu_erdma(emu)->own_pd);
	free(emu_erdma(emu)->local_dma);
}

/* Too many pages are refused as well: they betray a length that was cut to 32 bits. */
static int
check_shape(const struct emu_mr *mr, const struct plv_mtt_shape *shape)
{
	if (plv_mtt_check(shape))
		return emu_fault(mr->emu, EMU_FAULT_TABLE, "region %u: %s", mr->index,
				 plv_last_error());
	/* An empty region has the page that it starts in, or none. */
	if (shape->page_count >
	    plv_mtt_page_count(shape->start, shape->length ?: 1, shape->page_shift))
		return emu_fault(mr->emu, EMU_FAULT_TABLE,
				 "region %u: %" PRIu64 " bytes do not touch %" PRIu64 " pages",
				 mr->index, shape->length, shape->page_count);
	return 0;
}

/* No driver gives a larger page than the smallest that holds the whole region. */
static int
check_page_size(const struct emu_mr *mr)
{
	const struct plv_mtt_shape *shape = &mr->shape;

	if (shape->length && shape->page_shift > emu_erdma(mr->emu)->now.host_page_shift &&
	    plv_mtt_page_count(shape->start, shape->length, shape->page_shift - 1) == 1)
		return emu_fault(mr->emu, EMU_FAULT_TABLE,
				 "region %u: its page of 2^%u bytes is larger than it needs",
				 mr->index, shape->page_shift);
	return 0;
}

static int
describe_normal(struct emu_mr *mr, const struct erdma_cmd_reg_mr *in)
{
	uint32_t version = EMU_GET(ERDMA_MR_VERSION, in->key);
	struct plv_mtt_shape *shape = &mr->shape;
	struct emu *emu = mr->emu;

	*shape = (struct plv_mtt_shape){
		.start = rte_le_to_cpu_64(in->start),
		.length = emu_join(in->length_low, version ? in->length_high : 0),
		.page_count = EMU_GET(ERDMA_MR_PAGES, in->layout),
		.page_shift = EMU_GET(ERDMA_MR_PAGE_SHIFT, in->layout),
		.level = EMU_GET(ERDMA_MR_LEVEL, in->layout),
		.root = rte_le_to_cpu_64(in->table),
	};
	for (size_t i = 0; i < ERDMA_INLINE_PAGES; i++)
		shape->pages[i] = rte_le_to_cpu_64(in->pages[i]);
	if (version != (shape->level >= 2))
		return emu_fault(emu, EMU_FAULT_TABLE, "region %u: format version %u at level %u",
				 mr->index, version, shape->level);
	if (!version)
		return check_shape(mr, shape);
	if (!(emu->config.capabilities & ERDMA_CAP_MTT_VA) ||
	    EMU_GET(ERDMA_MR_TABLE_SHIFT, in->layout))
		return emu_fault(emu, EMU_FAULT_TABLE,
				 "region %u: level %u needs MTT_VA and table pages of 4 KiB",
				 mr->index, shape->level);
	shape->page_count += rte_le_to_cpu_32(in->pages_high) * (ERDMA_MAX(ERDMA_MR_PAGES) + 1);
	return check_shape(mr, shape);
}

static int
describe(struct emu_mr *mr, const struct erdma_cmd_reg_mr *in)
{
	struct emu *emu = mr->emu;

	mr->index = EMU_GET(ERDMA_MR_INDEX, in->key);
	mr->pd = EMU_GET(ERDMA_MR_PD, in->access);
	mr->type = EMU_GET(ERDMA_MR_TYPE, in->access);
	if (mr->index >= EMU_MAX_MR || emu_erdma(emu)->objects->mrs[mr->index])
		return emu_bad_command(emu, "region %u is out of range or in use", mr->index);
	if (mr->type > ERDMA_MR_DMA ||
	    EMU_GET(ERDMA_MR_VALID, in->key) != (mr->type == ERDMA_MR_NORMAL))
		return emu_bad_command(emu, "region %u: its type, %u, is unknown or wrongly valid",
				       mr->index, mr->type);
	if (mr->type == ERDMA_MR_NORMAL)
		return describe_normal(mr, in) ?: check_page_size(mr);
	if (mr->type == ERDMA_MR_DMA)
		return 0;
	mr->fast_table = rte_le_to_cpu_64(in->table);
	mr->fast_capacity = EMU_GET(ERDMA_MR_PAGES, in->layout);
	if (EMU_GET(ERDMA_MR_LEVEL, in->layout) != 1)
		return emu_fault(emu, EMU_FAULT_TABLE, "fast region %u is not of level 1",
				 mr->index);
	return 0;
}

int
emu_cmd_reg_mr(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	const struct erdma_cmd_reg_mr *in = &cmd->reg_mr;
	struct emu_mr *mr = plv_zalloc(sizeof(*mr));
	struct plv_pd *pd;
	int err;

	if (!mr)
		return -ENOMEM;
	mr->emu = emu;
	err = describe(mr, in) ?: emu_pd_get(emu, mr->pd, &pd);
	if (!err) {
		err = adopt(mr, pd,
			    ERDMA_PUT(ERDMA_KEY_INDEX, mr->index) |
				    EMU_GET(ERDMA_MR_KEY_BYTE, in->key),
			    access_of(EMU_GET(ERDMA_MR_RIGHTS, in->access)));
		if (err)
			emu_pd_put(emu, mr->pd);
	}
	if (err) {
		free(mr);
		return err;
	}
	emu->stats.regions_by_level[mr->shape.level] += mr->type == ERDMA_MR_NORMAL;
	emu_erdma(emu)->objects->mrs[mr->index] = mr;
	LIST_INSERT_HEAD(&emu_erdma(emu)->now.mrs, mr, link);
	return 0;
}

static void
free_region(struct emu *emu, struct emu_mr *mr)
{
	plv_mr_dereg(mr->soft);
	emu_pd_put(emu, mr->pd);
	emu_erdma(emu)->objects->mrs[mr->index] = NULL;
	LIST_REMOVE(mr, link);
	free(mr);
}

static struct emu_mr *
find_region(const struct emu *emu, uint32_t index)
{
	return index < EMU_MAX_MR ? emu_erdma(emu)->objects->mrs[index] : NULL;
}

bool
emu_lacks_remote_write(struct emu *emu, uint32_t key)
{
	const struct emu_mr *mr = key == EMU_LOCAL_DMA_KEY
					  ? emu_erdma(emu)->local_dma
					  : find_region(emu, ERDMA_GET(ERDMA_KEY_INDEX, key));

	return mr && !(mr->access & PLV_ACCESS_REMOTE_WRITE);
}

/* The key byte is not compared: Linux's users change it without telling the adapter. */
int
emu_cmd_dereg_mr(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	uint32_t index = EMU_GET(ERDMA_MR_INDEX, cmd->word.value);
	struct emu_mr *mr = find_region(emu, index);

	if (!mr)
		return emu_bad_command(emu, "there is no region %u", index);
	free_region(emu, mr);
	return 0;
}

void
emu_free_regions(struct emu *emu)
{
	for (struct emu_mr *mr = LIST_FIRST(&emu_erdma(emu)->now.mrs), *next; mr; mr = next) {
		next = LIST_NEXT(mr, link);
		free_region(emu, mr);
	}
}

static int
describe_fast(const struct emu_mr *mr, const struct erdma_sqe_reg *sqe, uint32_t blocks,
	      struct plv_mtt_shape *shape)
{
	bool has_shift = EMU_GET(ERDMA_FAST_REG_HAS_SHIFT, sqe->attributes);
	uint32_t mode = EMU_GET(ERDMA_FAST_REG_MODE, sqe->attributes);

	*shape = (struct plv_mtt_shape){
		.start = rte_le_to_cpu_64(sqe->start),
		.length = rte_le_to_cpu_32(sqe->length),
		.page_count = EMU_GET(ERDMA_FAST_REG_PAGES, sqe->attributes),
		.page_shift =
			has_shift ? EMU_GET(ERDMA_BITS(4, 0), sqe->page_shift) : ERDMA_PAGE_SHIFT,
		.level = mode == ERDMA_FAST_REG_TABLE,
		.root = mr->fast_table,
	};
	if (mode > ERDMA_FAST_REG_TABLE || shape->page_count > mr->fast_capacity ||
	    shape->page_count > ERDMA_MAX_FAST_REG_PAGES ||
	    blocks != 1u + (mode == ERDMA_FAST_REG_INLINE && shape->page_count))
		return emu_fault(mr->emu, EMU_FAULT_DESCRIPTOR,
				 "fast region %u of %u pages: %" PRIu64 " in mode %u and %u blocks",
				 mr->index, mr->fast_capacity, shape->page_count, mode, blocks);
	for (size_t i = 0; blocks > 1 && i < ERDMA_INLINE_PAGES; i++)
		shape->pages[i] = rte_le_to_cpu_64(sqe->pages[i]);
	return check_shape(mr, shape);
}

int
emu_fast_register(struct emu *emu, const struct erdma_sqe_reg *sqe, uint32_t blocks,
		  struct plv_send_wr *wr)
{
	uint32_t key = rte_le_to_cpu_32(sqe->key);
	struct emu_mr *mr = find_region(emu, ERDMA_GET(ERDMA_KEY_INDEX, key));
	struct plv_mtt_shape shape;

	if (!mr || mr->type != ERDMA_MR_FAST)
		return ERDMA_WC_SEND_BAD_KEY;
	if (describe_fast(mr, sqe, blocks, &shape))
		return ERDMA_WC_SEND_MALFORMED;
	if (soft_mr_remap(mr->soft, key, shape.start, shape.length))
		return ERDMA_WC_SEND_BAD_KEY;
	mr->shape = shape;
	memset(mr->tlb, 0, sizeof(mr->tlb));
	wr->opcode = PLV_WR_REG_MR;
	wr->num_sge = 0;
	wr->mr = mr->soft;
	wr->access = access_of(EMU_GET(ERDMA_FAST_REG_RIGHTS, sqe->attributes));
	/* The adapter asks for no local right to go with the remote one; the verbs layer does. */
	if (wr->access & PLV_ACCESS_REMOTE_WRITE)
		wr->access |= PLV_ACCESS_LOCAL_WRITE;
	mr->access = wr->access;
	return ERDMA_WC_SUCCESS;
}
