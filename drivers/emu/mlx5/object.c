/* SPDX-License-Identifier: BSD-3-Clause */
/* The numbers of objects, and who uses whom. */
#include "emu/mlx5/internal.h"

#define MANY (1u << VF_LOG_OBJECTS)
/* QPs, DCTs and SQs have distinct numbers. The software device chooses those below this. */
#define OWN_QPNS (1u << VF_LOG_QPS)
#define FIRST_UAR 16			     /* the registers come before it */
#define FIRST_KEY ((CX_REPEAT_KEY >> 8) + 1) /* lower ones have special meanings */

static const struct {
	const char *name;
	uint32_t first, end;
} kinds[VF_KINDS] = {
	[VF_FLOW_ENTRY] = { "flow entry", 1, MANY },
	[VF_FLOW_GROUP] = { "flow group", 1, MANY },
	[VF_FLOW_TABLE] = { "flow table", 1, MANY },
	[VF_TIR] = { "TIR", 1, MANY },
	[VF_RQT] = { "RQT", 1, MANY },
	[VF_RQ] = { "RQ", 1, MANY },
	[VF_SQ] = { "SQ", OWN_QPNS + MANY, OWN_QPNS + 2 * MANY },
	[VF_TIS] = { "TIS", 1, MANY },
	[VF_QP] = { "QP", OWN_QPNS, OWN_QPNS + MANY },
	[VF_DCT] = { "DCT", OWN_QPNS, OWN_QPNS + MANY },
	[VF_SRQ] = { "SRQ", 1, MANY },
	[VF_MKEY] = { "memory key", FIRST_KEY, 1u << VF_LOG_KEYS },
	[VF_CQ] = { "CQ", 1, MANY },
	[VF_EQ] = { "EQ", 1, 1u << VF_LOG_EQS },
	[VF_PD] = { "PD", 1, MANY },
	[VF_UAR] = { "UAR", FIRST_UAR, VF_BAR_SIZE / CX_PAGE_SIZE },
	[VF_TRANSPORT_DOMAIN] = { "transport domain", 1, MANY },
	[VF_Q_COUNTER] = { "counter set", 1, UINT8_MAX + 1 },
	[VF_USER] = { "user context", 1, 1u << VF_LOG_USERS },
};

int
vf_objects_init(struct vf *vf)
{
	for (int kind = 0; kind < VF_KINDS; kind++) {
		vf->objects[kind].by_number = calloc(kinds[kind].end, sizeof(struct vf_object *));
		if (!vf->objects[kind].by_number)
			return plv_fail(ENOMEM, "no memory for the model's tables");
	}
	return 0;
}

void
vf_objects_fini(struct vf *vf)
{
	for (int kind = 0; kind < VF_KINDS; kind++)
		free(vf->objects[kind].by_number);
}

void *
vf_find(const struct vf *vf, enum vf_kind kind, uint32_t number)
{
	return number < kinds[kind].end ? vf->objects[kind].by_number[number] : NULL;
}

/* Numbers are given out in turn, so that a stale one is noticed. 0 if none is free. */
static uint32_t
choose_number(struct vf *vf, enum vf_kind kind)
{
	uint32_t count = kinds[kind].end - kinds[kind].first;

	for (uint32_t tries = 0; tries < count; tries++) {
		uint32_t number = kinds[kind].first + vf->objects[kind].last++ % count;

		if (!vf_find(vf, kind, number))
			return number;
	}
	return 0;
}

int
vf_create(struct vf *vf, enum vf_kind kind, size_t size, struct vf_object **made)
{
	uint32_t number = choose_number(vf, kind);
	struct vf_object *object = number ? calloc(1, size) : NULL;

	if (!object)
		return number ? vf_out_of_memory() : CX_LIMIT_EXCEEDED;
	*object = (struct vf_object){ .vf = vf, .kind = kind, .number = number };
	vf->objects[kind].by_number[number] = object;
	LIST_INSERT_HEAD(&vf->objects[kind].list, object, link);
	*made = object;
	return CX_OK;
}

int
vf_renumber(struct vf_object *object, uint32_t number)
{
	struct vf_object **table = object->vf->objects[object->kind].by_number;

	if (number >= OWN_QPNS)
		return plv_fail(ERANGE, "the software device shares its QP numbers out");
	table[object->number] = NULL;
	table[number] = object;
	object->number = number;
	return 0;
}

void *
vf_need(struct vf *vf, enum vf_kind kind, uint32_t number)
{
	return vf_find(vf, kind, number)
		       ?: vf_refuse(vf, NULL, "there is no %s %#x", kinds[kind].name, number);
}

void *
vf_use(struct vf_object *user, enum vf_kind kind, uint32_t number)
{
	struct vf_object *object = vf_need(user->vf, kind, number);
	struct vf_object **place = user->uses;

	if (!object)
		return NULL;
	while (*place)
		place++;
	*place = object;
	object->users++;
	return object;
}

uint32_t
vf_need_uar(struct vf *vf, uint32_t number)
{
	return vf_need(vf, VF_UAR, number) ? number : 0;
}

void
vf_drop_uses(struct vf_object *user)
{
	for (size_t i = 0; i < VF_MAX_USES && user->uses[i]; i++) {
		user->uses[i]->users--;
		user->uses[i] = NULL;
	}
}

void
vf_free(struct vf_object *object)
{
	if (object->release)
		object->release(object);
	vf_drop_uses(object);
	object->vf->objects[object->kind].by_number[object->number] = NULL;
	LIST_REMOVE(object, link);
	free(object);
}

void
vf_free_all(struct vf *vf)
{
	struct plv_wc wc;

	for (int kind = 0; kind < VF_KINDS; kind++) {
		for (struct vf_object *each = LIST_FIRST(&vf->objects[kind].list), *next; each;
		     each = next) {
			next = LIST_NEXT(each, link);
			vf_free(each);
		}
	}
	/* A DCT's completions outlive it. */
	while (vf->soft_cq && plv_cq_poll(vf->soft_cq, &wc, 1) > 0)
		continue;
}

int
vf_destroy(const struct vf_call *call)
{
	struct vf_object *object = call->object;

	if (object->users)
		return vf_refuse(call->vf, CX_RESOURCE_BUSY, "%s %#x is still in use",
				 kinds[object->kind].name, object->number);
	vf_free(object);
	return CX_OK;
}
