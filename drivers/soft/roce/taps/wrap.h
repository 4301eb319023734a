/* SPDX-License-Identifier: BSD-3-Clause */
/* What taps share: a link that passes every call to the link below it. */
#ifndef PLV_ROCE_WRAP_H
#define PLV_ROCE_WRAP_H

#include "soft/roce/wire/link.h"

struct wrap_link {
	struct roce_link base;
	struct roce_link *below;
	struct roce_link_ops ops;
};

struct wrap_queue {
	struct roce_queue base;
	struct roce_queue *below;
};

/* Put `wrap`, which free() releases, in place of *link. The tap then replaces some of its `ops`. */
void wrap_link_init(struct wrap_link *wrap, struct roce_link **link);
void wrap_close(struct roce_link *link);

/* Make a zeroed queue of `size` bytes that starts with struct wrap_queue, and the one below. */
int wrap_queue_open(struct roce_link *link, struct soft_poller *poller, size_t size,
		    struct roce_queue **queue);
void wrap_queue_close(struct roce_queue *queue);
void wrap_commit(struct roce_queue *queue, struct roce_path *path,
		 const struct roce_packet *packet);
void wrap_flush(struct roce_queue *queue);
unsigned int wrap_receive(struct roce_queue *queue, struct roce_packet *packets);
bool wrap_prepare_sleep(struct roce_queue *queue);

/* Copy a packet, headers first, to `memory`, and describe the copy. */
struct roce_packet wrap_copy_packet(uint8_t *memory, const struct roce_packet *packet);

#endif
