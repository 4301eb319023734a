/* SPDX-License-Identifier: BSD-3-Clause */
/* Telling peers which QPs and regions they may reach, and taking that back. */
#include <unistd.h>

#include "mem/region.h"
#include "soft/shm/shm.h"

/* Longer than any copy takes: only a stopped peer outlasts it. */
#define REVOKE_TIMEOUT_NS (1000 * PLV_MS)
#define REVOKE_NAP_US 20

void
shm_qp_publish(struct shm_qp *qp)
{
	const struct plv_qp *base = &qp->soft.base;
	const struct plv_qp_attr *attr = &base->attr;
	struct shm_qp_entry *entry = shm_own_entry(qp);

	plv_store(&entry->poller, base->poller->index);
	plv_store(&entry->pd, base->pd->id);
	plv_store(&entry->admits, qp->soft.admits);
	plv_store_release(&entry->qpn, base->num);
	if (base->init.type == PLV_QPT_UD || base->init.type == PLV_QPT_DCT)
		plv_store(&shm_poller_of(qp)->entry->receives_unconnected, 1);
	shm_poller_of(qp)->sends_unconnected |=
		base->init.type == PLV_QPT_UD || base->init.type == PLV_QPT_DCI;
	if (attr->state == PLV_QPS_INIT || plv_qp_is_datagram(base))
		return;
	qp->reachable = true;
	if (base->init.type == PLV_QPT_DCT)
		plv_store_release(&entry->connection,
				  shm_dct_connection_id(base->num, base->init.dc_key));
	else if (plv_qp_is_connected(base))
		plv_store_release(&entry->connection,
				  shm_connection_id(&attr->av.dgid, attr->dest_qpn, base->num,
						    attr->rq_psn, base->init.type));
}

void
shm_qp_withdraw(struct shm_qp *qp)
{
	struct shm_qp_entry *entry = shm_own_entry(qp);

	if (!plv_load(&entry->qpn))
		return;
	plv_store(&entry->connection, 0);
	plv_store(&entry->qpn, 0);
	atomic_fetch_add(&entry->incarnation, 1);
	/* A pull that sees a send buffer reused must see that too. On Arm an atomic is no fence. */
	rte_smp_wmb();
}

/* After a revocation, wait for those whose busy word has `value` in the bits of `mask`. */
static int
await_clients(struct shm_directory *dir, uint64_t mask, uint64_t value)
{
	NO_CANCEL;
	uint64_t deadline = plv_now_ns() + REVOKE_TIMEOUT_NS;

	shm_fence_all();

	uint32_t used = RTE_MIN(plv_load_acquire(&dir->clients_used), SHM_CLIENTS);

	for (struct shm_client *client = dir->clients; client < dir->clients + used; client++) {
		while ((plv_load_acquire(&client->busy) & mask) == value) {
			pid_t pid = plv_load(&client->pid);

			if (shm_liveness_pipe_is_closed(pid, client->liveness_pipe))
				break;
			if (plv_now_ns() > deadline)
				return plv_fail(EBUSY,
						"process %d has stopped in the middle of an access "
						"to our memory: keep the memory, and try again "
						"when it runs or has ended",
						pid);
			usleep(REVOKE_NAP_US);
		}
	}
	return 0;
}

int
shm_qp_quiesce(struct soft_qp *soft)
{
	struct shm_qp *qp = (struct shm_qp *)soft;
	int err = qp->reachable
			  ? await_clients(((struct shm_device *)soft->dev)->dir,
					  ~(uint64_t)UINT32_MAX, (uint64_t)soft->base.num << 32)
			  : 0;

	qp->reachable = err != 0;
	return err;
}

void
shm_mr_publish(struct soft_device *soft, struct soft_mr *mr)
{
	struct shm_device *dev = (struct shm_device *)soft;
	struct shm_key_entry *entry = &dev->dir->keys[soft_key_slot(mr->base.rkey)];
	struct plv_backing backing;
	uint8_t *memory = plv_load(&mr->memory);

	if (!plv_region_find(memory, mr->length, &backing) || backing.fd < 0) {
		mr->published = mr->length >= SHM_PRIVATE_MIN;
		if (mr->published)
			plv_store_release(&entry->private_mark, shm_private_mark(mr->base.rkey));
		return;
	}
	mr->published = true;
	entry->attr = (struct shm_key_attr){
		.key = mr->base.rkey,
		.pd = mr->pd->id,
		.access = mr->access,
		.fd = backing.fd,
		.inode = backing.inode,
		.page_size = backing.page_size,
		.iova = mr->iova,
		.length = mr->length,
		.offset = memory - (uint8_t *)backing.base,
	};
	plv_store_release(&entry->serial, ++dev->last_serial);
}

/* A peer that is in the middle of an access has the old pages, whatever is mapped here next. */
void
shm_mr_hide(struct soft_device *soft, struct soft_mr *mr)
{
	struct shm_directory *dir = ((struct shm_device *)soft)->dir;
	struct shm_key_entry *entry = &dir->keys[soft_key_slot(mr->base.rkey)];

	/* A peer that has seen the serial may still be copying the attributes. */
	if (plv_load(&entry->private_mark) == shm_private_mark(mr->base.rkey))
		plv_store(&entry->private_mark, 0);
	plv_store(&entry->serial, 0);
	atomic_fetch_add(&dir->revocations, 1);
}

int
shm_mr_revoke(struct soft_device *soft, struct soft_mr *mr)
{
	shm_mr_hide(soft, mr);
	return await_clients(((struct shm_device *)soft)->dir, UINT32_MAX, mr->base.rkey);
}
