/* SPDX-License-Identifier: BSD-3-Clause */
/* initiator URL SEED [abandon]: write blocks through libiscsi, read them back and compare. */
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK 512
#define MOST_BYTES (256 * BLOCK)

static struct iscsi_context *iscsi;

static void
require(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "%s failed: %s\n", what, iscsi ? iscsi_get_error(iscsi) : "");
	exit(1);
}

static void
finish(struct scsi_task *task, const char *what)
{
	require(task && task->status == SCSI_STATUS_GOOD, what);
	scsi_free_scsi_task(task);
}

/* Byte N of the disk becomes N % 251 + seed. */
static void
write_and_read(int lun, int offset, int length, int seed)
{
	static unsigned char written[MOST_BYTES], found[MOST_BYTES];
	struct scsi_iovec out = { written, length }, in = { found, length };

	for (int i = 0; i < length; i++)
		written[i] = (offset + i) % 251 + seed;
	finish(iscsi_write16_iov_sync(iscsi, lun, offset / BLOCK, NULL, length, BLOCK, 0, 0, 0, 0,
				      0, &out, 1),
	       "write");
	finish(iscsi_read16_iov_sync(iscsi, lun, offset / BLOCK, length, BLOCK, 0, 0, 0, 0, 0, &in,
				     1),
	       "read");
	require(memcmp(written, found, length) == 0, "comparison");
}

int
main(int argc, char **argv)
{
	require(argc >= 3, "usage");
	iscsi = iscsi_create_context("iqn.2000-01.example:initiator");
	require(iscsi != NULL, "context");

	const struct iscsi_url *url = iscsi_parse_full_url(iscsi, argv[1]);

	require(url != NULL, "URL");
	iscsi_set_targetname(iscsi, url->target);
	iscsi_set_session_type(iscsi, ISCSI_SESSION_NORMAL);
	require(iscsi_full_connect_sync(iscsi, url->portal, url->lun) == 0, "login");
	for (int length = BLOCK; length <= MOST_BYTES; length *= 2)
		write_and_read(url->lun, length - BLOCK, length, atoi(argv[2]));
	puts("checked");
	fflush(stdout);
	if (argc > 3)
		raise(SIGKILL);
	require(iscsi_logout_sync(iscsi) == 0, "logout");
	iscsi_destroy_context(iscsi);
	return 0;
}
