/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Showing peers, at the cost of one load, that this process still lives: a request to mapped
 * memory would succeed in a dead one's too. A thread that does nothing else owns a robust futex in
 * the directory, which the kernel marks when the thread ends, with the process or at exec().
 */
#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread.h"
#include "soft/shm/shm.h"

static void *
hold_futex(void *argument)
{
	struct shm_liveness *liveness = argument;

	liveness->entry.next = &liveness->list.list;
	liveness->list = (struct robust_list_head){
		.list.next = &liveness->entry,
		.futex_offset = (intptr_t)liveness->word - (intptr_t)&liveness->entry,
	};
	if (syscall(SYS_set_robust_list, &liveness->list, sizeof(liveness->list)) < 0)
		liveness->error = errno;
	else
		plv_store(liveness->word, gettid());
	sem_post(&liveness->started);
	TEMP_FAILURE_RETRY(sem_wait(&liveness->stopped));
	plv_store(liveness->word, 0);
	return NULL;
}

int
shm_liveness_start(struct shm_device *dev)
{
	struct shm_liveness *liveness = &dev->liveness;

	if (liveness->word)
		return 0;
	*liveness = (struct shm_liveness){ .word = &dev->dir->liveness };
	sem_init(&liveness->started, 0, 0);
	sem_init(&liveness->stopped, 0, 0);

	int err = plv_thread_start(&liveness->thread, "the shm device", PLV_ANY_CPU, hold_futex,
				   liveness);

	if (err) {
		liveness->word = NULL;
		return err;
	}
	pthread_setname_np(liveness->thread, "plv-shm");
	TEMP_FAILURE_RETRY(sem_wait(&liveness->started));
	/* qemu-user has none. Peers then ask the kernel, as of a device that allows no thread. */
	if (!liveness->error || liveness->error == ENOSYS)
		return 0;
	err = plv_fail(liveness->error, "shm needs robust futexes: %s", strerror(liveness->error));
	shm_liveness_stop(liveness);
	return err;
}

void
shm_liveness_stop(struct shm_liveness *liveness)
{
	if (!liveness->word)
		return;
	sem_post(&liveness->stopped);
	pthread_join(liveness->thread, NULL);
	liveness->word = NULL;
}
