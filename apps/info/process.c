/* SPDX-License-Identifier: BSD-3-Clause */
/* Copying other processes' status tables. One may change meanwhile, or be a forgery. */
#include "process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define TABLE_LINK "/memfd:" PLV_TABLE_NAME " (deleted)"
/* Of a whole table, as its process may have been stopped in the middle of a change. */
#define REREADS 100
#define BLOCK_SIZE 512

/* It goes to a terminal, and into JSON. */
static void
make_printable(char *text, size_t size)
{
	text[size - 1] = '\0';
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

static void
copy_row(struct plv_row *to, const struct plv_row *from, unsigned int *rereads)
{
	for (;; --*rereads, sched_yield()) {
		const uint32_t sequence = plv_load_acquire(&from->sequence);

		memcpy(to, from, sizeof(*to));
		for (size_t i = 0; i < PLV_STATS; i++)
			plv_store(&to->stats[i], plv_load(&from->stats[i]) & INT64_MAX);
		atomic_thread_fence(memory_order_acquire);
		if ((sequence % 2 == 0 && sequence == plv_load(&from->sequence)) || !*rereads)
			break;
	}
	make_printable(to->error, sizeof(to->error));
}

static int
compare_rows(const void *left, const void *right)
{
	const struct plv_row *a = left, *b = right;

	if (a->kind != b->kind)
		return a->kind - b->kind;
	return a->num != b->num ? (a->num > b->num ? 1 : -1)
				: (a->poller > b->poller) - (a->poller < b->poller);
}

/* `rows` starts with the header, and has at most `room`. Returns 1, or 0 if it is not ready. */
static int
copy_table(struct seen_device *device, const struct plv_row *rows, size_t room, pid_t pid)
{
	const struct plv_table_header *header = (const struct plv_table_header *)rows;
	unsigned int rereads = REREADS;

	if (plv_load_acquire(&header->magic) != PLV_TABLE_MAGIC)
		return 0;
	memcpy(&device->header, header, sizeof(*header));
	if (device->header.version != PLV_TABLE_VERSION)
		return app_fail("process %d has a status table of version %u, not %d: use the "
				"plv-info of its own library",
				pid, device->header.version, PLV_TABLE_VERSION);
	make_printable(device->header.name, sizeof(header->name));
	make_printable(device->header.driver, sizeof(header->driver));

	const size_t count = RTE_MIN((size_t)plv_load(&device->header.rows), room);
	struct plv_row *next = device->rows = plv_zalloc((count + 1) * sizeof(*rows));

	if (!next)
		return app_fail("no memory for the %zu QPs of process %d", count, pid);
	for (size_t i = 1; i < count; i++) {
		copy_row(next, &rows[i], &rereads);
		device->poller_count += next->kind == PLV_ROW_POLLER;
		device->qp_count += next->kind == PLV_ROW_QP;
		next += next->kind == PLV_ROW_POLLER || next->kind == PLV_ROW_QP;
	}
	qsort(device->rows, next - device->rows, sizeof(*rows), compare_rows);
	return 1;
}

/* Only a memfd of ordinary pages that cannot shrink is sure not to raise SIGBUS. */
static int
map_table(struct seen_device *device, int fd, pid_t pid)
{
	const int seals = fcntl(fd, F_GET_SEALS);
	struct statfs filesystem;
	struct stat status;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    fstatfs(fd, &filesystem) || filesystem.f_type != TMPFS_MAGIC)
		return 0;

	/* Reading a hole would fill it. */
	const size_t size = RTE_MIN((size_t)status.st_size, (size_t)status.st_blocks * BLOCK_SIZE);

	if (size < sizeof(struct plv_row))
		return 0;

	struct plv_row *rows = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);

	if (rows == MAP_FAILED)
		return app_fail("cannot map the status table of process %d: %m", pid);
	device->inode = status.st_ino;

	const int result = copy_table(device, rows, size / sizeof(*rows), pid);

	munmap(rows, size);
	return result;
}

static bool
links_to_table(int folder, const char *path)
{
	char link[sizeof(TABLE_LINK)];

	return readlinkat(folder, path, link, sizeof(link)) == sizeof(link) - 1 &&
	       memcmp(link, TABLE_LINK, sizeof(link) - 1) == 0;
}

/* The number may pass to a pipe or a device at any time, and opening those has effects. */
static int
open_table(int folder, const char *number)
{
	const int held = links_to_table(folder, number) ? openat(folder, number, O_PATH) : -1;
	char path[32];

	if (held < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", held);

	const int fd = links_to_table(AT_FDCWD, path) ? open(path, O_RDONLY | O_NONBLOCK) : -1;

	close(held);
	return fd;
}

static int
add_device(struct process *process, int fd)
{
	struct seen_device device = { 0 };
	const int result = map_table(&device, fd, process->pid);

	if (result <= 0)
		return result;

	void *devices = reallocarray(process->devices, process->device_count + 1, sizeof(device));

	if (!devices) {
		free(device.rows);
		return app_fail("out of memory");
	}
	process->devices = devices;
	process->devices[process->device_count++] = device;
	return 0;
}

static void
read_command(struct process *process)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/comm", process->pid);

	FILE *file = fopen(path, "re");

	if (file && fgets(process->command, sizeof(process->command), file))
		process->command[strcspn(process->command, "\n")] = '\0';
	if (file)
		fclose(file);
	make_printable(process->command, sizeof(process->command));
}

static bool
shares_network(pid_t pid)
{
	struct stat ours, theirs;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/ns/net", pid);
	return !stat("/proc/self/ns/net", &ours) && !stat(path, &theirs) &&
	       ours.st_ino == theirs.st_ino;
}

int
process_read(pid_t pid, struct process *process)
{
	char path[32];
	int result = 0;

	*process = (struct process){ .pid = pid, .seen_at = plv_now_ns() };
	snprintf(path, sizeof(path), "/proc/%d/fd", pid);

	DIR *folder = opendir(path);

	if (!folder && errno == EACCES)
		app_set_error(
			"cannot look into process %d: run plv-info as its user, or as root if "
			"it has privileges",
			pid);
	else if (!folder && errno == ENOENT)
		app_set_error("there is no process %d; plv-info alone lists those with a device",
			      pid);
	else if (!folder)
		return app_fail("cannot read %s: %m", path);
	if (!folder)
		return 0;
	for (const struct dirent *entry; !result && (entry = readdir(folder));) {
		const int fd = open_table(dirfd(folder), entry->d_name);

		if (fd >= 0) {
			result = add_device(process, fd);
			close(fd);
		}
	}
	closedir(folder);
	if (result) {
		process_free(process);
		return result;
	}
	if (!process->device_count) {
		app_set_error(
			"process %d shows no pollverbs device; plv-info alone lists those that do",
			pid);
		return 0;
	}
	read_command(process);
	process->shares_network = shares_network(pid);
	return 1;
}

void
process_free(struct process *process)
{
	for (size_t i = 0; i < process->device_count; i++)
		free(process->devices[i].rows);
	free(process->devices);
	*process = (struct process){ 0 };
}

int
processes_read(struct processes *all)
{
	DIR *folder = opendir("/proc");
	struct process process;
	int result = 0;

	*all = (struct processes){ 0 };
	if (!folder)
		return 0;
	for (const struct dirent *entry; !result && (entry = readdir(folder));) {
		const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid <= 0 || pid == getpid() || process_read(pid, &process) <= 0)
			continue;

		void *list = reallocarray(all->list, all->count + 1, sizeof(process));

		if (list) {
			all->list = list;
			all->list[all->count++] = process;
		} else {
			process_free(&process);
			processes_free(all);
			result = app_fail("out of memory");
		}
	}
	closedir(folder);
	return result;
}

void
processes_free(struct processes *all)
{
	for (size_t i = 0; i < all->count; i++)
		process_free(&all->list[i]);
	free(all->list);
	*all = (struct processes){ 0 };
}

size_t
count_qps_of_poller(const struct seen_device *device, uint32_t poller)
{
	size_t count = 0;

	for (size_t i = 0; i < device->qp_count; i++)
		count += qps_of(device)[i].poller == poller;
	return count;
}
