/* SPDX-License-Identifier: BSD-3-Clause */
/* A link that writes each packet, from its IP header on, to a pcap file. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fork.h"
#include "soft/roce/taps/taps.h"
#include "soft/roce/taps/wrap.h"

/* The classic pcap format, in the writer's byte order. */
#define PCAP_MAGIC_NANOSECONDS 0xa1b23c4du
#define PCAP_LINK_RAW_IP 101

struct pcap_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t reserved[2];
	uint32_t snap_length, link_type;
};

struct pcap_record {
	uint32_t seconds, nanoseconds, stored, length;
};

#define BUFFER_SIZE (128 * 1024) /* holds the largest UDP datagram */

struct capture_link {
	struct wrap_link wrap;
	int fd;		     /* appends, so that the pollers' writes stay whole */
	_Atomic bool broken; /* nothing could be read after a short write */
};

struct capture_queue {
	struct wrap_queue wrap;
	uint32_t used, records;
	uint8_t buffer[BUFFER_SIZE];
};

static void
write_out(struct capture_queue *q)
{
	struct capture_link *capture = (struct capture_link *)q->wrap.base.link;

	if (!q->used)
		return;
	if (plv_load(&capture->broken) ||
	    write(capture->fd, q->buffer, q->used) != (ssize_t)q->used) {
		plv_store(&capture->broken, true);
		soft_count(q->wrap.base.poller, ROCE_CAPTURE_DROPS, q->records);
	}
	q->used = q->records = 0;
}

static void
record(struct capture_queue *q, const struct roce_packet *packet)
{
	uint32_t length = roce_headers_size(packet->ip) + packet->length;
	uint64_t now = plv_clock_ns(CLOCK_REALTIME);
	struct pcap_record head = { now / PLV_SECOND, now % PLV_SECOND, length, length };

	if (q->used + sizeof(head) + length > BUFFER_SIZE)
		write_out(q);
	memcpy(q->buffer + q->used, &head, sizeof(head));

	struct roce_packet copy = wrap_copy_packet(q->buffer + q->used + sizeof(head), packet);

	if (copy.id_unknown && copy.length >= ROCE_BTH + ROCE_ICRC)
		roce_icrc_check(&copy);
	if (roce_is_ipv4(copy.ip))
		roce_ipv4_copy_with_checksum(copy.ip, copy.ipv4);
	q->used += sizeof(head) + length;
	q->records++;
}

static void
capture_commit(struct roce_queue *queue, struct roce_path *path, const struct roce_packet *packet)
{
	struct roce_packet sent = { .ip = packet->ip,
				    .data = packet->data,
				    .length = packet->length };

	record((struct capture_queue *)queue, &sent);
	wrap_commit(queue, path, packet);
}

static void
capture_flush(struct roce_queue *queue)
{
	wrap_flush(queue);
	write_out((struct capture_queue *)queue);
}

static unsigned int
capture_receive(struct roce_queue *queue, struct roce_packet *packets)
{
	unsigned int count = wrap_receive(queue, packets);

	for (unsigned int i = 0; i < count; i++)
		record((struct capture_queue *)queue, &packets[i]);
	return count;
}

static int
capture_queue_open(struct roce_link *link, struct soft_poller *poller, struct roce_queue **queue)
{
	return wrap_queue_open(link, poller, sizeof(struct capture_queue), queue);
}

static void
capture_queue_close(struct roce_queue *queue)
{
	write_out((struct capture_queue *)queue);
	wrap_queue_close(queue);
}

static void
capture_close(struct roce_link *link)
{
	plv_close_withheld(((struct capture_link *)link)->fd);
	wrap_close(link);
}

static int
start_file(int fd, const char *path)
{
	const struct pcap_header header = {
		.magic = PCAP_MAGIC_NANOSECONDS,
		.major = 2,
		.minor = 4,
		.snap_length = BUFFER_SIZE,
		.link_type = PCAP_LINK_RAW_IP,
	};
	struct stat status;

	if (fstat(fd, &status) < 0)
		return plv_fail_errno("capture: cannot examine %s", path);
	if (!S_ISREG(status.st_mode))
		return plv_fail(EINVAL, "capture: %s is not a regular file", path);
	if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return plv_fail(EBUSY,
				"capture: another device is writing %s; %%p in the name stands for "
				"the process id",
				path);
	if (ftruncate(fd, 0) < 0 || write(fd, &header, sizeof(header)) != sizeof(header))
		return plv_fail_errno("capture: cannot write %s", path);
	return 0;
}

int
roce_capture_wrap(const struct plv_devargs *args, struct roce_link **link)
{
	const char *name = plv_devargs_get(args, "capture");
	const char *mark = name ? strstr(name, "%p") : NULL;
	char expanded[PATH_MAX];

	if (!name)
		return 0;
	if (mark) {
		snprintf(expanded, sizeof(expanded), "%.*s%d%s", (int)(mark - name), name, getpid(),
			 mark + 2);
		name = expanded;
	}

	/* The packets hold the application's data and keys. */
	int fd = plv_withhold(
		open(name, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0600));

	if (fd < 0)
		return plv_fail_errno("capture: cannot open %s", name);

	struct capture_link *capture = calloc(1, sizeof(*capture));
	int err = capture ? start_file(fd, name) : plv_fail(ENOMEM, "out of memory");

	if (err) {
		free(capture);
		plv_close_withheld(fd);
		return err;
	}
	capture->fd = fd;
	wrap_link_init(&capture->wrap, link);
	capture->wrap.ops.close = capture_close;
	capture->wrap.ops.queue_open = capture_queue_open;
	capture->wrap.ops.queue_close = capture_queue_close;
	capture->wrap.ops.commit = capture_commit;
	capture->wrap.ops.flush = capture_flush;
	capture->wrap.ops.receive = capture_receive;
	return 0;
}
