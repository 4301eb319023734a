/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Showing peers, at the cost of one load, that this process still lives: a direct request would
 * succeed in a dead one's memory too. A thread that does nothing else owns a robust futex in the
 * directory, which the kernel marks when the thread ends, with the process or at exec().
 */
#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread.h"
#include "soft/shm/shm.h"

struct shm_presence {
	pthread_t thread;
	sem_t started, stopped;
	_Atomic uint32_t *word;
	int error;
	/* Unlike a robust mutex's, these links are where no peer can write. */
	struct robust_list_head list;
	struct robust_list entry;
};

static void *
attend(void *argument)
{
	struct shm_presence *presence = argument;

	presence->entry.next = &presence->list.list;
	presence->list = (struct robust_list_head){
		.list.next = &presence->entry,
		.futex_offset = (intptr_t)presence->word - (intptr_t)&presence->entry,
	};
	if (syscall(SYS_set_robust_list, &presence->list, sizeof(presence->list)) < 0)
		presence->error = errno;
	else
		plv_store(presence->word, gettid());
	sem_post(&presence->started);
	TEMP_FAILURE_RETRY(sem_wait(&presence->stopped));
	plv_store(presence->word, 0);
	return NULL;
}

int
shm_presence_start(struct shm_device *dev)
{
	struct shm_presence *presence = calloc(1, sizeof(*presence));

	if (!presence)
		return plv_fail(ENOMEM, "out of memory");
	presence->word = &dev->dir->presence;
	sem_init(&presence->started, 0, 0);
	sem_init(&presence->stopped, 0, 0);

	int err = plv_thread_start(&presence->thread, "the shm device", PLV_ANY_CPU, attend,
				   presence);

	if (err) {
		free(presence);
		return err;
	}
	pthread_setname_np(presence->thread, "plv-shm");
	TEMP_FAILURE_RETRY(sem_wait(&presence->started));
	dev->presence = presence;
	if (!presence->error)
		return 0;
	err = plv_fail(presence->error, "shm needs robust futexes: %s", strerror(presence->error));
	shm_presence_stop(dev);
	return err;
}

void
shm_presence_stop(struct shm_device *dev)
{
	if (!dev->presence)
		return;
	sem_post(&dev->presence->stopped);
	pthread_join(dev->presence->thread, NULL);
	free(dev->presence);
	dev->presence = NULL;
}
