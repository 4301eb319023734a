/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * With UCX's memory hooks and a region in the heap, one thread frees while another grows the heap.
 * UCX's sbrk(0) sets the break to what it read a moment ago, which would undo that growth.
 */
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <infiniband/verbs.h>

#define UCM_EVENT_VM_UNMAPPED (1 << 17)
#define BLOCK 65536 /* more than a page, and less than glibc maps by itself */
#define BLOCKS 2000

static atomic_bool has_grown;
static atomic_uint frees;
static volatile int *blocks[BLOCKS];

static void
ignore_event(int type, void *event, void *argument)
{
	(void)type, (void)event, (void)argument;
}

static void *
keep_freeing(void *argument)
{
	for (; !has_grown; frees++) {
		void *volatile block = malloc(BLOCK);

		free(block);
	}
	return argument;
}

/* The argument is the path of libucs. */
int
main(int argc, char **argv)
{
	assert(argc == 2);

	void *ucx = dlopen(argv[1], RTLD_NOW);

	assert(ucx);

	int (*set_handler)(int, int, typeof(ignore_event) *, void *) =
		dlsym(ucx, "ucm_set_event_handler");
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
	pthread_t thread;

	assert((char)set_handler(UCM_EVENT_VM_UNMAPPED, 0, ignore_event, NULL) == 0);
	assert(ibv_reg_mr(pd, malloc(BLOCK), BLOCK, IBV_ACCESS_LOCAL_WRITE));
	assert(pthread_create(&thread, NULL, keep_freeing, NULL) == 0);
	while (!frees)
		sched_yield();
	for (int i = 0; i < BLOCKS; i++)
		(blocks[i] = malloc(BLOCK))[0] = i;
	has_grown = true;
	assert(pthread_join(thread, NULL) == 0);
	for (int i = 0; i < BLOCKS; i++)
		assert(blocks[i][0] == i);
	puts("intact");
	return 0;
}
