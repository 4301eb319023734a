/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating objects so that they are destroyed however the test ends. */
#include <stdlib.h>

#include "objects.h"
#include "runner.h"
#include "support/lacks.h"

#define MAX_OBJECTS 4096

/* In the order of destruction. */
enum kind {
	ATTACHMENT,
	QP,
	AH,
	SRQ,
	CQ,
	MW,
	MR,
	MEMORY,
	PD,
	POLLER,
};

static _Thread_local struct owned {
	void *object;
	enum kind kind;
} owned[MAX_OBJECTS];
static _Thread_local size_t owned_count;

static void *
own(enum kind kind, void *object)
{
	check(owned_count < MAX_OBJECTS);
	owned[owned_count++] = (struct owned){ object, kind };
	return object;
}

struct attachment {
	struct plv_qp *qp;
	struct plv_gid group;
};

static int
release_attachment(struct attachment *attachment)
{
	const int err = plv_mcast_detach(attachment->qp, &attachment->group);

	free(attachment);
	return err == -EINVAL ? 0 : err;
}

static int
release(struct owned entry)
{
	switch (entry.kind) {
	case ATTACHMENT:
		return release_attachment(entry.object);
	case QP:
		return plv_qp_destroy(entry.object);
	case AH:
		return plv_ah_destroy(entry.object);
	case SRQ:
		return plv_srq_destroy(entry.object);
	case CQ:
		return plv_cq_destroy(entry.object);
	case MW:
		return plv_mw_destroy(entry.object);
	case MR:
		return plv_mr_dereg(entry.object);
	case PD:
		return plv_pd_destroy(entry.object);
	case POLLER:
		return plv_poller_destroy(entry.object);
	case MEMORY:
		break;
	}
	if (!options.use_malloc)
		return plv_mem_free(self.dev, entry.object);
	free(entry.object);
	return 0;
}

static int
disown(size_t index)
{
	struct owned entry = owned[index];

	owned[index] = owned[--owned_count];
	forget_events(entry.object);
	return release(entry);
}

void
destroy(void *object)
{
	size_t index = 0;

	while (index < owned_count && owned[index].object != object)
		index++;
	check(index < owned_count);
	check_ok(disown(index));
}

void
destroy_all(void)
{
	int result_of_destroying = 0;

	for (enum kind kind = ATTACHMENT; kind <= POLLER; kind++)
		for (size_t index = owned_count; index-- > 0;)
			if (owned[index].kind == kind)
				result_of_destroying = disown(index) ?: result_of_destroying;
	check_ok(result_of_destroying);
}

struct plv_poller *
poller_new(const struct plv_poller_attr *attr)
{
	struct plv_poller *poller;

	if (self.poller && is_udp() && lacks_steering())
		skip_test("%s", lacks_steering());
	check_ok(plv_poller_create(self.dev, attr, &poller));
	return own(POLLER, poller);
}

void
detach_at_the_end(struct plv_qp *qp, const struct plv_gid *group)
{
	struct attachment *attachment = malloc(sizeof(*attachment));

	check(attachment);
	*attachment = (struct attachment){ qp, *group };
	own(ATTACHMENT, attachment);
}

struct plv_pd *
pd_new(void)
{
	struct plv_pd *pd;

	check_ok(plv_pd_create(self.dev, &pd));
	return own(PD, pd);
}

struct plv_cq *
cq_new_on(struct plv_poller *poller, struct plv_cq_attr attr)
{
	struct plv_cq *cq;

	attr.size = sizeof(attr);
	check_ok(plv_cq_create(poller, &attr, &cq));
	return own(CQ, cq);
}

struct plv_cq *
cq_new(uint32_t depth)
{
	return cq_new_on(self.poller, (struct plv_cq_attr){ .depth = depth });
}

struct plv_srq *
srq_new(struct plv_srq_attr attr)
{
	struct plv_srq *srq;

	attr.size = sizeof(attr);
	check_ok(plv_srq_create(self.pd, self.poller, &attr, &srq));
	return own(SRQ, srq);
}

struct plv_ah *
ah_new(const struct plv_av *av)
{
	struct plv_ah *ah;

	check_ok(plv_ah_create(self.pd, av, &ah));
	return own(AH, ah);
}

struct plv_mr *
mr_new(struct plv_pd *pd, void *addr, size_t length, uint32_t access)
{
	struct plv_mr *mr;

	check_ok(plv_mr_reg(pd, addr, length, access, &mr));
	return own(MR, mr);
}

struct plv_mr *
mr_new_layout(struct plv_mr_layout layout, uint32_t access)
{
	struct plv_mr *mr;

	if (layout.pages && !self.info.page_sizes)
		skip_test("the device takes no lists of pages");
	layout.size = sizeof(layout);
	check_ok(plv_mr_reg_layout(self.pd, &layout, access, &mr));
	return own(MR, mr);
}

struct plv_mr *
mr_new_empty(uint32_t max_pages)
{
	struct plv_mr *mr;

	check_ok(plv_mr_alloc(self.pd, max_pages, &mr));
	return own(MR, mr);
}

struct plv_mw *
mw_new(struct plv_pd *pd, enum plv_mw_type type)
{
	struct plv_mw *mw;

	check_ok(plv_mw_create(pd, type, &mw));
	return own(MW, mw);
}

struct plv_qp *
qp_new_with(struct plv_qp_init init)
{
	struct plv_qp *qp;

	init.size = sizeof(init);
	if (!init.send_cq) {
		init.send_cq = self.send_cq;
		init.recv_cq = init.recv_cq ?: self.recv_cq;
	}
	check_ok(plv_qp_create(self.pd, &init, &qp));
	return own(QP, qp);
}

uint8_t *
memory_new(size_t length)
{
	void *memory;

	if (options.use_malloc)
		check_ok(posix_memalign(&memory, PAGE, length));
	else
		check_ok(plv_mem_alloc(self.dev, length, &memory));
	return memset(own(MEMORY, memory), BLANK, length);
}

struct buffer
buffer_new_in(struct plv_pd *pd, size_t length, uint32_t access)
{
	uint8_t *data = memory_new(length + 2 * PAGE) + PAGE;

	return (struct buffer){ data, length, mr_new(pd, data, length, access) };
}

struct buffer
buffer_new(size_t length)
{
	return buffer_new_in(self.pd, length, all_rights());
}

struct plv_sge
piece(const struct buffer *buffer, size_t offset, size_t length)
{
	return (struct plv_sge){ (uintptr_t)buffer->data + offset, length,
				 plv_mr_lkey(buffer->mr) };
}

struct remote
share_at(uint64_t addr, uint32_t rkey)
{
	uint64_t words[] = { addr, rkey };

	exchange(&words);
	return (struct remote){ words[0], words[1] };
}

struct remote
share(const struct buffer *buffer)
{
	return share_at((uintptr_t)buffer->data, plv_mr_rkey(buffer->mr));
}
