/* SPDX-License-Identifier: BSD-3-Clause */
/* Address vectors and address handles. */
#include "base/flow.h"
#include "compat/verbs/objects.h"

#define LID_IN_GID 14
#define FIRST_MULTICAST_LID 0xc000
#define LONGEST_HOP_LIMIT 255
#define SL_BITS 0xf

/* Programs written for InfiniBand exchange only LIDs. In 127.0/16 a LID is the address's end. */
static uint16_t
lid_of(const struct plv_gid *gid)
{
	if (!plv_gid_is_loopback(gid) || gid->raw[PLV_GID_IPV4_OFFSET + 1])
		return 0;
	return gid->raw[LID_IN_GID] << 8 | gid->raw[LID_IN_GID + 1];
}

/* On the host's own address, a LID names only this host. */
uint16_t
own_lid(const struct adapter *adapter)
{
	const uint8_t *end = adapter->address.raw + LID_IN_GID;

	return adapter->is_the_host ? ((end[0] << 8 | end[1]) % FIRST_MULTICAST_LID ?: 1)
				    : lid_of(&adapter->address);
}

int
av_from_ibv(const struct adapter *adapter, const struct ibv_ah_attr *attr, struct plv_av *av)
{
	*av = (struct plv_av){ .dgid = adapter->address, .sl = attr->sl & SL_BITS };
	if (attr->port_num != PORT_NUMBER)
		return refuse(EINVAL, "the address names port %u: the device has only port 1",
			      attr->port_num);
	if (attr->is_global) {
		memcpy(&av->dgid, &attr->grh.dgid, sizeof(av->dgid));
		av->flow_label = attr->grh.flow_label & PLV_FLOW_LABEL_MASK;
		av->sgid_index = attr->grh.sgid_index;
		av->traffic_class = attr->grh.traffic_class;
		av->hop_limit = attr->grh.hop_limit;
		return 0;
	}
	if (attr->dlid && attr->dlid == own_lid(adapter))
		return 0;
	if (!attr->dlid || !lid_of(&adapter->address))
		return refuse(EINVAL,
			      "the address has no GID: tell the program to use GID index 0");
	av->dgid.raw[LID_IN_GID] = attr->dlid >> 8;
	av->dgid.raw[LID_IN_GID + 1] = attr->dlid & UINT8_MAX;
	return 0;
}

struct ibv_ah_attr
av_to_ibv(const struct plv_av *av)
{
	struct ibv_ah_attr attr = {
		.grh = { .flow_label = av->flow_label,
			 .sgid_index = av->sgid_index,
			 .hop_limit = av->hop_limit ?: LONGEST_HOP_LIMIT,
			 .traffic_class = av->traffic_class },
		.dlid = lid_of(&av->dgid),
		.sl = av->sl,
		.is_global = 1,
		.port_num = PORT_NUMBER,
	};

	memcpy(&attr.grh.dgid, &av->dgid, sizeof(av->dgid));
	return attr;
}

int
ibv_destroy_ah(struct ibv_ah *ibv)
{
	struct ah *ah = (struct ah *)ibv;

	return context_check_owner(ibv->context) ?: passed(plv_ah_destroy(ah->plv)) ?: context_free(ibv->context, &ah->member);
}

struct ibv_ah *
ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ah *ah = context_check_owner(pd->context) ? NULL : calloc(1, sizeof(*ah));
	struct plv_av av = { 0 };

	if (!ah)
		return NULL;

	int err = av_from_ibv(adapter_of(pd->context), attr, &av);

	err = err ?: passed(plv_ah_create(pd_of(pd), &av, &ah->plv));
	if (err)
		return abandon(ah, err);
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	context_add(pd->context, &ah->member, ah, (destroy_fn *)ibv_destroy_ah);
	return &ah->ibv;
}

int
ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
		    struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	struct plv_av av = { 0 };

	if (port != PORT_NUMBER || !(wc->wc_flags & IBV_WC_GRH))
		return minus_one_if(
			refuse(EINVAL, "the completion is not of a datagram on port 1"));
	if (passed(plv_av_from_grh(adapter_of(context)->device, grh, &av)))
		return -1;
	av.sl = wc->sl;
	*attr = av_to_ibv(&av);
	return 0;
}

struct ibv_ah *
ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr = { 0 };

	return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL
								      : ibv_create_ah(pd, &attr);
}
