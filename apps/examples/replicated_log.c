/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A leader appends its standard input to a log, and followers keep copies. A follower says how
 * much it has each time it dials, so it may be killed at any point. The leader ends once its input
 * has ended and FOLLOWERS of them have everything.
 *
 * Usage: replicated-log lead DEVICE FILE FOLLOWERS
 *        replicated-log follow DEVICE FILE LEADER:7471
 */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "example.h"

#define MOST 64	      /* followers */
#define CHUNK 262144u /* bytes in a message */
#define DIALS 100

static struct follower {
	struct plv_channel *channel;
	uint64_t offset, sent, taken;
} followers[MOST];

static struct plv_channel_event e;
static struct plv_hub *hub;
static uint64_t end;
static int file;

static void
append(const void *bytes, ssize_t length)
{
	if (length < 0 || write(file, bytes, length) != length || fdatasync(file) < 0)
		err(1, "cannot append to the log");
	end += length;
}

/* Read the log straight into the channel, until that is full. True if the follower has it all. */
static int
catch_up(struct follower *f)
{
	for (void *space; f->offset < end; f->sent++) {
		const ssize_t length = end - f->offset < CHUNK ? end - f->offset : CHUNK;
		const int result = plv_channel_claim(f->channel, length, 0, &space);

		if (result == -EAGAIN || result == -EPIPE || check(result))
			return 0;
		if (pread(file, space, length, (off_t)f->offset) != length)
			err(1, "cannot read the log");
		check(plv_channel_send(f->channel, space, length, 0));
		f->offset += length;
	}
	return f->taken == f->sent;
}

static void
on_event(void)
{
	struct follower *f = *e.context;

	if (!f && e.type == PLV_CHANNEL_MESSAGE && e.length == 8 &&
	    le64toh(*(const uint64_t *)e.data) <= end) {
		for (f = followers; f->channel; f++)
			continue;
		*f = (struct follower){ e.channel, le64toh(*(const uint64_t *)e.data), 0, 0 };
		*e.context = f;
	} else if (e.type == PLV_CHANNEL_MESSAGE || e.type == PLV_CHANNEL_END) {
		warnx("a follower left: %s",
		      e.type == PLV_CHANNEL_END ? (char *)e.data : "bad log");
		plv_channel_hold(e.channel, 1); /* Its message is not taken. */
		plv_channel_close(e.channel);
		if (f)
			f->channel = NULL;
	} else if (f) {
		f->taken = e.taken;
	}
}

static void
lead(const char *device, long wanted)
{
	struct pollfd fds[] = { { STDIN_FILENO, POLLIN, 0 }, { -1, POLLIN, 0 } };
	static char input[CHUNK];

	check(plv_hub_open(device, 7471,
			   PLV_SIZED(plv_hub_attr, .max_channels = MOST, .fd = &fds[1].fd), &hub));
	for (long complete = 0; fds[0].fd >= 0 || complete < wanted;) {
		if (poll(fds, 2, 1000) > 0 && fds[0].revents) {
			const ssize_t length = read(STDIN_FILENO, input, sizeof(input));

			append(input, length);
			fds[0].fd = length ? STDIN_FILENO : -1;
		}
		while (check(plv_hub_poll(hub, &e, 0)))
			on_event();
		complete = 0;
		for (struct follower *f = followers; f < followers + MOST; f++)
			complete += f->channel && catch_up(f);
	}
}

/* A message is taken at the next poll, so the leader counts only what is on this disk. */
static void
follow(const char *device, const char *leader)
{
	struct plv_channel *channel;

	check(plv_hub_open(device, 0, NULL, &hub));
	for (int dials = 0; dials++ < DIALS; usleep(100000)) {
		check(plv_channel_dial(hub, leader, NULL, &channel));
		for (int got;
		     !(got = check(plv_hub_poll(hub, &e, 1000))) || e.type != PLV_CHANNEL_END;)
			if (got && e.type == PLV_CHANNEL_OPEN)
				plv_channel_send(channel, &(uint64_t){ htole64(end) }, 8, 0);
			else if (got && e.type == PLV_CHANNEL_MESSAGE)
				append(e.data, (ssize_t)e.length);
		if (e.status == 0 && e.taken == 1)
			return;
		warnx("%s", (const char *)e.data);
		plv_channel_close(channel);
	}
	errx(1, "gave up after %d dials", DIALS);
}

int
main(int argc, char **argv)
{
	if (argc != 5 || (strcmp(argv[1], "lead") != 0 && strcmp(argv[1], "follow") != 0))
		errx(2, "usage: lead DEVICE FILE FOLLOWERS, or follow DEVICE FILE LEADER:7471");
	file = open(argv[3], O_RDWR | O_CREAT | O_APPEND, 0644);
	if (file < 0)
		err(1, "%s", argv[3]);
	end = lseek(file, 0, SEEK_END);
	if (strcmp(argv[1], "lead") == 0)
		lead(argv[2], strtol(argv[4], NULL, 10));
	else
		follow(argv[2], argv[4]);
	return check(plv_hub_close(hub, 5000));
}
