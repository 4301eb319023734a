/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A remote block store, after NVMe over Fabrics. The client SENDs a command that
 * carries a key made for just that request. The server READs or WRITEs the block,
 * and its reply invalidates the key. Stores a file, reads it back, and prints IOPS.
 *
 * Usage: block-store FILE [CLIENT-DEVICE [SERVER-DEVICE]]
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "example.h"

#define PAGE 4096u
#define LARGEST_BLOCK (1u << 20)
#define DEPTH 16 /* commands in flight */

struct command {
	uint64_t offset, addr;
	uint32_t length, key, store;
};

static struct end client, server;
static struct plv_mr *disk_mr, *commands_mr, *slots[DEPTH];
static struct command *commands;
static char *disk;
static size_t size;

static void
await_command(uint64_t index)
{
	post_receive(&server, index,
		     (struct plv_sge){ (uintptr_t)&commands[index], sizeof(*commands),
				       plv_mr_lkey(commands_mr) });
}

static void *
serve(void *unused)
{
	for (;;) {
		uint64_t index = next_receive(&server).wr_id;
		struct command c = commands[index];

		await_command(index);
		if (c.offset > size || c.length > size - c.offset)
			errx(1, "a command is beyond the disk");
		post(&server,
		     (struct plv_send_wr){ .opcode = c.store ? PLV_WR_READ : PLV_WR_WRITE,
					   .remote_addr = c.addr,
					   .rkey = c.key },
		     (struct plv_sge){ (uintptr_t)disk + c.offset, c.length,
				       plv_mr_lkey(disk_mr) });
		/* The fence holds the reply back until the READ has its data. */
		post(&server,
		     (struct plv_send_wr){ .opcode = PLV_WR_SEND_INV,
					   .invalidate_key = c.key,
					   .flags = PLV_SEND_FENCE | PLV_SEND_INLINE |
						    PLV_SEND_SIGNALED },
		     (struct plv_sge){ 0 });
	}
	return unused;
}

static void
submit(uint32_t slot, char *data, uint64_t offset, uint32_t length, bool store)
{
	uint64_t addr = (uintptr_t)data + offset;

	check(plv_mr_map(slots[slot], PLV_SIZED(plv_mr_layout, .addr = data + offset, .iova = addr,
						.length = length)));

	struct command c = { offset, addr, length, plv_mr_rkey(slots[slot]), store };

	post_receive(&client, 0, (struct plv_sge){ 0 });
	post(&client,
	     (struct plv_send_wr){ .opcode = PLV_WR_REG_MR,
				   .mr = slots[slot],
				   .access = store ? PLV_ACCESS_REMOTE_READ
						   : LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE },
	     (struct plv_sge){ 0 });
	post(&client,
	     (struct plv_send_wr){ .opcode = PLV_WR_SEND,
				   .flags = PLV_SEND_INLINE | PLV_SEND_SIGNALED },
	     (struct plv_sge){ (uintptr_t)&c, sizeof(c), 0 });
}

/* Move the whole file one way. Returns the IOPS. */
static double
transfer(char *data, uint32_t block, bool store)
{
	size_t blocks = (size + block - 1) / block;
	double start = now();

	for (size_t sent = 0, done = 0; done < blocks; done++) {
		for (; sent < blocks && sent - done < DEPTH; sent++)
			submit(sent % DEPTH, data, sent * block,
			       sent + 1 < blocks ? block : size - sent * block, store);

		struct plv_wc reply = next_receive(&client);

		if (!(reply.flags & PLV_WC_WITH_INV) ||
		    reply.invalidated_key != plv_mr_rkey(slots[done % DEPTH]))
			errx(1, "a reply has left its key valid");
	}
	return (double)blocks / (now() - start);
}

static void
start_server(const char *device)
{
	struct plv_device_info info = { .size = sizeof(info) };
	pthread_t thread;

	open_end(&server, device, PLV_POLLER_CALLER);
	check(plv_device_query(server.device, &info));
	if (info.capabilities & PLV_CAP_SRQ)
		check(plv_srq_create(server.pd, server.poller, NULL, &server.srq));
	disk = registered_memory(&server, size, LOCAL_WRITE, &disk_mr);
	commands = registered_memory(&server, DEPTH * sizeof(*commands), LOCAL_WRITE, &commands_mr);
	connect_ends(&client, &server);
	for (int i = 0; i < DEPTH; i++)
		await_command(i);
	if (pthread_create(&thread, NULL, serve, NULL) || pthread_detach(thread))
		errx(1, "cannot start the server");
}

int
main(int argc, char **argv)
{
	struct plv_mr *original_mr, *copy_mr;
	struct stat st;

	if (argc < 2)
		errx(2, "usage: block-store FILE [CLIENT-DEVICE [SERVER-DEVICE]]");

	const char *device = argc > 2 ? argv[2] : "shm";
	FILE *file = fopen(argv[1], "rb");

	if (!file || fstat(fileno(file), &st) < 0)
		err(1, "%s", argv[1]);
	if (!S_ISREG(st.st_mode) || !st.st_size)
		errx(1, "%s is empty, or not a regular file", argv[1]);
	size = st.st_size;
	open_end(&client, device, PLV_POLLER_CALLER);

	/* These regions grant peers nothing. They keep the pages mapped, which makes keys cheap. */
	char *original = registered_memory(&client, size, LOCAL_WRITE, &original_mr);
	char *copy = registered_memory(&client, size, LOCAL_WRITE, &copy_mr);

	if (fread(original, 1, size, file) != size || fclose(file))
		errx(1, "cannot read all of %s", argv[1]);
	for (int i = 0; i < DEPTH; i++)
		check(plv_mr_alloc(client.pd, LARGEST_BLOCK / PAGE, &slots[i]));
	start_server(argc > 3 ? argv[3] : device);
	for (uint32_t block = PAGE; block <= LARGEST_BLOCK; block *= 4) {
		/* The zeroed copy first wipes the disk, so that each block size proves itself. */
		transfer(memset(copy, 0, size), LARGEST_BLOCK, true);

		double stores = transfer(original, block, true),
		       loads = transfer(copy, block, false);

		if (memcmp(original, copy, size) != 0)
			errx(1, "the file came back changed");
		printf("%4u KiB blocks: %8.0f store IOPS, %8.0f load IOPS; %zu bytes identical\n",
		       block / 1024, stores, loads, size);
	}
	return 0;
}
