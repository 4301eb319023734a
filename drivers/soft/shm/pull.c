/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Copying straight from a sender's memory: from our mapping of it, or from private memory by a
 * system call. The message ends only if the source was sound throughout.
 */
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <rte_atomic.h>

#include "soft/shm/target.h"

/* Whether the sender's QP still owns the buffer that a pull names. */
static bool
source_is_current(const struct shm_link *link, const struct shm_body *request)
{
	struct shm_qp_entry *sender = shm_qp_entry(link->peer->dir, request->src_qpn);

	/* The loads of a copy before this must not move behind it. */
	rte_smp_rmb();
	return plv_load_acquire(&sender->incarnation) == request->bulk;
}

static enum soft_verdict
respond_with(struct shm_qp *qp, struct soft_fragment *fragment, const void *data, uint32_t length,
	     bool last)
{
	fragment->data = data;
	fragment->length = length;
	fragment->last = last;

	const enum soft_verdict verdict = soft_respond(&qp->soft, fragment);

	fragment->first = false;
	return verdict;
}

static enum shm_pulled
pull_mapped(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request,
	    struct soft_fragment *fragment, enum soft_verdict *verdict)
{
	const struct shm_remote_mr *remote =
		shm_access_begin(link, request->src_qpn, request->pull_key);

	if (!remote)
		return shm_peer_has_region(link->peer, request->pull_key) ? SHM_OUT_OF_REACH
									  : SHM_SOURCE_GONE;
	if (!plv_in_range(request->pull_addr, request->pull_length, remote->iova, remote->length) ||
	    !source_is_current(link, request))
		return SHM_SOURCE_GONE;

	const uint8_t *data = remote->memory + (request->pull_addr - remote->iova);

	*verdict = respond_with(qp, fragment, data, request->pull_length, false);
	if (!source_is_current(link, request))
		return SHM_SOURCE_GONE;
	if (!*verdict && request->flags & SHM_LAST)
		*verdict = respond_with(qp, fragment, data, 0, true);
	return SHM_PULLED;
}

/* After the sender's end, or its exec, its pid would lead to another program's memory. */
static bool
private_source_is_sound(const struct shm_link *link, const struct shm_body *request)
{
	const struct shm_key_entry *entry =
		&link->peer->dir->keys[soft_key_slot(request->pull_key)];

	return source_is_current(link, request) && peer_is_running(link->peer) &&
	       plv_load_acquire(&entry->private_mark) == shm_private_mark(request->pull_key);
}

static bool
read_private(const struct shm_link *link, void *to, uint64_t from, uint32_t length)
{
	const struct iovec ours = { to, length }, theirs = { (void *)(uintptr_t)from, length };

	return syscall(SYS_process_vm_readv, link->peer->pid, &ours, 1, &theirs, 1, 0) == length;
}

static enum shm_pulled
pull_private(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request,
	     struct soft_fragment *fragment, enum soft_verdict *verdict)
{
	const uint32_t body = request->pull_length - 1;
	uint8_t *bounce = link->poller->soft.bounce, last_byte;

	shm_access_announce(link, request->src_qpn, request->pull_key);
	if (!request->pull_length || !private_source_is_sound(link, request))
		return SHM_SOURCE_GONE;
	/* This byte must land last. It also shows whether we may read, before the message opens. */
	if (!read_private(link, &last_byte, request->pull_addr + body, 1))
		return SHM_OUT_OF_REACH;
	*verdict = respond_with(qp, fragment, bounce, 0, false);

	uint8_t *place = *verdict ? NULL : soft_inbound_claim(&qp->soft, body);

	if (place && !read_private(link, place, request->pull_addr, body))
		return SHM_SOURCE_GONE;
	/* The core must scatter it, or refuse it. */
	for (uint32_t done = 0, run; !place && !*verdict && done < body; done += run) {
		run = RTE_MIN(body - done, SOFT_BOUNCE_BYTES);
		if (!read_private(link, bounce, request->pull_addr + done, run))
			return SHM_SOURCE_GONE;
		*verdict = respond_with(qp, fragment, bounce, run, false);
	}
	if (*verdict)
		return SHM_PULLED;
	if (!private_source_is_sound(link, request))
		return SHM_SOURCE_GONE;
	*verdict = respond_with(qp, fragment, &last_byte, 1, request->flags & SHM_LAST);
	return SHM_PULLED;
}

enum shm_pulled
shm_pull(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request,
	 struct soft_fragment *fragment, enum soft_verdict *verdict)
{
	const enum shm_pulled pulled = request->flags & SHM_PRIVATE
					       ? pull_private(link, qp, request, fragment, verdict)
					       : pull_mapped(link, qp, request, fragment, verdict);

	shm_access_end(link);
	return pulled;
}
