/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting and stopping the function, the pages that it borrows, and objects with no context. */
#include "emu/mlx5/internal.h"
#include "mlx5/hw/registers.h"

#define BOARD "POLLVERBS-MODEL"
#define BRIEF_OUTPUT 0x0c
#define JUNK 0xa5

static int
enable(const struct vf_call *call)
{
	call->vf->now.phase = VF_ENABLED;
	return CX_OK;
}

static int
disable(const struct vf_call *call)
{
	struct vf *vf = call->vf;

	if (vf->now.page_count)
		return vf_refuse(vf, CX_BAD_SYSTEM_STATE, "%u pages have not been taken back",
				 vf->now.page_count);
	vf->now = (struct vf_session){ .phase = VF_DISABLED };
	return CX_OK;
}

static int
query_issi(const struct vf_call *call)
{
	cx_set(call->out, CX_ISSI_CURRENT, call->vf->now.issi);
	cx_set(call->out, CX_ISSI_SUPPORTED, 1u << CX_ISSI);
	return CX_OK;
}

static int
set_issi(const struct vf_call *call)
{
	uint32_t issi = cx_get(call->in, CX_ISSI_CURRENT);

	if (issi != CX_ISSI)
		return vf_bad_parameter(call->vf, "there is no ISSI %u", issi);
	call->vf->now.issi = issi;
	return CX_OK;
}

static int
query_pages(const struct vf_call *call)
{
	struct vf *vf = call->vf;
	uint32_t total = call->modifier == CX_BOOT_PAGES ? VF_BOOT_PAGES : VF_START_PAGES;

	if (!call->modifier)
		return vf_bad_parameter(vf, "modifier 0");
	if (!vf->now.issi)
		return vf_refuse(vf, CX_BAD_SYSTEM_STATE, "it cannot come before SET_ISSI");
	cx_set(call->out, CX_PAGES_COUNT, total - RTE_MIN(total, vf->now.page_count));
	return CX_OK;
}

static int
check_page(struct vf *vf, uint64_t page, uint32_t earlier)
{
	uint64_t run;
	void *memory;

	for (uint32_t i = 0; i < earlier; i++)
		if (vf->now.pages[i] == page)
			return vf_bad_parameter(vf, "page %#" PRIx64 " is given twice", page);
	if (page % CX_PAGE_SIZE)
		return vf_bad_parameter(vf, "page %#" PRIx64 " is not aligned", page);
	memory = emu_map(&vf->emu, page, true, CX_PAGE_SIZE, &run, "firmware page", earlier);
	if (!memory)
		return CX_BAD_PARAMETER;
	/* A driver that has anything of its own there finds out. */
	memset(memory, JUNK, CX_PAGE_SIZE);
	return CX_OK;
}

static int
give_pages(const struct vf_call *call, uint32_t count)
{
	struct vf_session *now = &call->vf->now;

	if (!now->issi || count > RTE_DIM(now->pages) - now->page_count ||
	    call->tail_length != count * sizeof(uint64_t))
		return vf_bad_parameter(call->vf, "%u pages in %zu bytes were not asked for", count,
					call->tail_length);
	for (uint32_t i = 0; i < count; i++) {
		uint64_t page = cx_get64(call->tail + i * sizeof(page), 0);

		if (check_page(call->vf, page, now->page_count + i))
			return CX_BAD_PARAMETER;
		now->pages[now->page_count + i] = page;
	}
	now->page_count += count;
	return CX_OK;
}

static int
take_pages(const struct vf_call *call, uint32_t count)
{
	struct vf_session *now = &call->vf->now;

	if (now->phase == VF_RUNNING)
		return vf_refuse(call->vf, CX_BAD_SYSTEM_STATE,
				 "pages cannot be taken back after INIT_HCA");
	if (call->out_length < CX_SHORT_SIZE + count * sizeof(uint64_t))
		return vf_refuse(call->vf, CX_BAD_OUTPUT_LENGTH, "no room for %u pages", count);
	count = RTE_MIN(count, now->page_count);
	for (uint32_t i = 0; i < count; i++)
		cx_set64(call->out + CX_SHORT_SIZE + i * sizeof(uint64_t), 0,
			 now->pages[--now->page_count]);
	cx_set(call->out, CX_PAGES_RETURNED, count);
	return CX_OK;
}

static int
manage_pages(const struct vf_call *call)
{
	uint32_t count = cx_get(call->in, CX_PAGES_COUNT);

	if (!call->modifier)
		return vf_bad_parameter(call->vf, "the driver has no pages to give");
	return call->modifier == CX_GIVE_PAGES ? give_pages(call, count) : take_pages(call, count);
}

static int
init(const struct vf_call *call)
{
	struct vf *vf = call->vf;

	if (vf->now.page_count < VF_START_PAGES)
		return vf_refuse(vf, CX_BAD_SYSTEM_STATE, "only %u of %u pages have been given",
				 vf->now.page_count, VF_START_PAGES);
	vf->now.phase = VF_RUNNING;
	vf_port_reset(vf);
	return CX_OK;
}

static int
teardown(const struct vf_call *call)
{
	vf_free_all(call->vf);
	call->vf->now.phase = VF_ENABLED;
	return CX_OK;
}

static int
query_adapter(const struct vf_call *call)
{
	cx_set(call->out, CX_ADAPTER_VENDOR, CX_IEEE_VENDOR);
	memcpy(cx_at(call->out, CX_ADAPTER_BOARD), BOARD, sizeof(BOARD));
	return CX_OK;
}

static void
release_pd(struct vf_object *object)
{
	plv_pd_destroy(((struct vf_pd *)object)->soft);
}

static int
alloc_pd(const struct vf_call *call)
{
	struct vf_pd *pd = call->object;

	pd->object.release = release_pd;
	return vf_status_of(call->vf, plv_pd_create(call->vf->emu.soft, &pd->soft));
}

const struct vf_command vf_hca_commands[] = {
	VF_COMMAND(ENABLE_HCA, enable, .phases = VF_DISABLED, .out_size = BRIEF_OUTPUT),
	VF_COMMAND(DISABLE_HCA, disable, .phases = VF_ENABLED, .out_size = BRIEF_OUTPUT),
	VF_COMMAND(QUERY_ISSI, query_issi, .phases = VF_ENABLED | VF_RUNNING,
		   .out_size = CX_QUERY_ISSI_OUT_SIZE),
	VF_COMMAND(SET_ISSI, set_issi, .phases = VF_ENABLED, .fields = VF_FIELDS(CX_ISSI_CURRENT)),
	VF_COMMAND(QUERY_PAGES, query_pages, .phases = VF_ENABLED, .last_modifier = CX_INIT_PAGES),
	VF_COMMAND(MANAGE_PAGES, manage_pages, .phases = VF_ENABLED | VF_RUNNING,
		   .last_modifier = CX_TAKE_PAGES, .has_tail = true,
		   .fields = VF_FIELDS(CX_PAGES_COUNT)),
	VF_COMMAND(INIT_HCA, init, .phases = VF_ENABLED, .in_size = CX_INIT_HCA_SIZE),
	VF_COMMAND(TEARDOWN_HCA, teardown),
	VF_COMMAND(QUERY_ADAPTER, query_adapter, .out_size = CX_LONG_SIZE),
	VF_COMMAND(ALLOC_PD, alloc_pd, VF_MAKES(VF_PD, vf_pd)),
	VF_COMMAND(DEALLOC_PD, vf_destroy, VF_NAMES(VF_PD)),
	VF_COMMAND(ALLOC_UAR, NULL, VF_MAKES(VF_UAR, vf_uar)),
	VF_COMMAND(DEALLOC_UAR, vf_destroy, VF_NAMES(VF_UAR)),
	VF_COMMAND(CREATE_UCTX, NULL, VF_MAKES(VF_USER, vf_object), .in_size = CX_CREATE_UCTX_SIZE),
	VF_COMMAND(DESTROY_UCTX, vf_destroy, .kind = VF_USER, .names = CX_UCTX_NUMBER),
	{ 0 },
};
