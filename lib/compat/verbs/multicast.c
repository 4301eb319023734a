/* SPDX-License-Identifier: BSD-3-Clause */
/* Attaching QPs to multicast groups. RoCE has no multicast LIDs, so those are ignored. */
#include "compat/verbs/objects.h"

/* It is a member of the context, which when it closes must detach a QP before destroying it. */
struct attachment {
	struct qp *qp;
	struct plv_gid group;
	LIST_ENTRY(attachment) link;
	struct member member;
};

static struct attachment *
find_attachment(const struct qp *qp, const void *group)
{
	struct attachment *attachment;

	LIST_FOREACH(attachment, &qp->attachments, link)
		if (plv_gid_equal(&attachment->group, group))
			break;
	return attachment;
}

static int
detach(void *object)
{
	struct attachment *attachment = object;
	const int err = passed(plv_mcast_detach(attachment->qp->plv, &attachment->group));

	if (err)
		return err;
	LIST_REMOVE(attachment, link);
	return context_free(attachment->qp->ibv.context, &attachment->member);
}

int
ibv_attach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid __rte_unused)
{
	NO_CANCEL;
	struct qp *qp = (struct qp *)ibv;

	if (context_check_owner(ibv->context))
		return errno;
	GUARD_MUTEX(&ibv->mutex);
	if (find_attachment(qp, gid))
		return 0;

	struct attachment *attachment = calloc(1, sizeof(*attachment));

	if (!attachment)
		return ENOMEM;
	attachment->qp = qp;
	memcpy(&attachment->group, gid, sizeof(*gid));

	const int err = passed(plv_mcast_attach(qp->plv, &attachment->group));

	if (err) {
		abandon(attachment, err);
		return err;
	}
	LIST_INSERT_HEAD(&qp->attachments, attachment, link);
	context_add(ibv->context, &attachment->member, attachment, detach);
	return 0;
}

int
ibv_detach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid __rte_unused)
{
	NO_CANCEL;

	if (context_check_owner(ibv->context))
		return errno;
	GUARD_MUTEX(&ibv->mutex);

	struct attachment *attachment = find_attachment((struct qp *)ibv, gid);

	return attachment ? detach(attachment)
			  : refuse(EINVAL, "QP %u is not attached to that group", ibv->qp_num);
}
