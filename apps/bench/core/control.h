/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control connection between the two ends. A message is a 32-bit big-endian
 * length and a JSON object, whose "type" says what it is.
 */
#ifndef BENCH_CONTROL_H
#define BENCH_CONTROL_H

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>

#include "options.h"

#define CONTROL_MAX_MESSAGE 4096

/* Set by SIGINT and SIGTERM. Every wait ends when it is. */
extern atomic_int interrupted;

struct control {
	int fd;
	bool peer_failed; /* the error text is already the peer's */
	bool greeted;	  /* a message has been taken; before that, "alive" prolongs no wait */
	json_t *message;  /* the oldest that has arrived and is not taken, or NULL */
	uint64_t heard;	  /* when anything last arrived, in cycles */
	uint32_t filled;
	char buffer[sizeof(uint32_t) + CONTROL_MAX_MESSAGE];
};

struct listener {
	struct pollfd fds[3];
	unsigned int count;
	char where[3 * (PLV_GID_TEXT_SIZE + 2)]; /* its addresses, for people */
};

/* Each returns a connected socket. */
int control_accept(const struct options *options, struct plv_device *device);
int control_dial(const struct options *options);

/* The parts of control_accept(). It listens at --bind, or else where @device can be reached. */
int control_listen(struct listener *listener, const struct options *options,
		   struct plv_device *device);
int control_admit(struct listener *listener);
void control_unlisten(struct listener *listener);

/* End another thread's control_admit(). */
void control_shut(const struct listener *listener);

void control_close(struct control *control);

/* Send @body, which this takes over, as a message of @type. */
int control_send(struct control *control, const char *type, json_t *body);

/*
 * Fill control->message if one has arrived. Never blocks. "alive" messages only
 * set control->heard; an "error" message, like the peer's end, is a failure.
 */
int control_poll(struct control *control);

/* Whether control->message is of @type. */
bool control_has(const struct control *control, const char *type);

/* Take control->message, which must be of @type, apart as json_unpack() does. "O" keeps a part. */
int control_take(struct control *control, const char *type, const char *format, ...);

/* Fail unless a number that the peer has sent lies in its range. */
int control_check(const char *name, json_int_t value, json_int_t min, json_int_t max);

/* The "endpoint" message. Without @qp, the record is all zeros. */
int control_send_endpoint(struct control *control, struct plv_qp *qp);
int control_take_endpoint(struct control *control, struct plv_endpoint *endpoint);

/* Tell the peer this end's error. If the peer has sent one too, add that to the error text. */
void control_share_error(struct control *control);

#endif
