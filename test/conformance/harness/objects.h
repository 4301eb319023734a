/* SPDX-License-Identifier: BSD-3-Clause */
/* Objects that last until the test ends, connections, data, and expected results. */
#ifndef PLV_CONFORMANCE_OBJECTS_H
#define PLV_CONFORMANCE_OBJECTS_H

#include "harness.h"

#define ACCESS_REMOTE (PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ | PLV_ACCESS_REMOTE_ATOMIC)

/* Every right that this device can grant. */
static inline uint32_t
all_rights(void)
{
	return PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ |
	       (has(PLV_CAP_ATOMIC) ? PLV_ACCESS_REMOTE_ATOMIC : 0);
}

/* objects.c. Where these take a sized struct, they set its size. */

struct plv_poller *poller_new(const struct plv_poller_attr *attr);
struct plv_pd *pd_new(void);
struct plv_cq *cq_new(uint32_t depth);
struct plv_cq *cq_new_on(struct plv_poller *poller, struct plv_cq_attr attr);
struct plv_srq *srq_new(struct plv_srq_attr attr);
struct plv_ah *ah_new(const struct plv_av *av);
struct plv_mr *mr_new(struct plv_pd *pd, void *addr, size_t length, uint32_t access);
struct plv_mr *mr_new_layout(struct plv_mr_layout layout, uint32_t access);
struct plv_mr *mr_new_empty(uint32_t max_pages);
struct plv_mw *mw_new(struct plv_pd *pd, enum plv_mw_type type);

/* Without a send_cq, the QP uses self.send_cq and self.recv_cq. */
struct plv_qp *qp_new_with(struct plv_qp_init init);
#define qp_new(...) HERE(qp_new_with((struct plv_qp_init){ __VA_ARGS__ }))

/* If the QP is attached then. */
void detach_at_the_end(struct plv_qp *qp, const struct plv_gid *group);

/* Page-aligned blank memory, of the kind that the command line chose. */
uint8_t *memory_new(size_t length);

/* Destroy one of the above before the test ends. */
void destroy(void *object);

/* Registered blank memory, with an unregistered blank page on either side. */
struct buffer {
	uint8_t *data;
	size_t length;
	struct plv_mr *mr;
};

struct buffer buffer_new(size_t length);
struct buffer buffer_new_in(struct plv_pd *pd, size_t length, uint32_t access);
struct plv_sge piece(const struct buffer *buffer, size_t offset, size_t length);

static inline struct plv_sge
whole(const struct buffer *buffer)
{
	return piece(buffer, 0, buffer->length);
}

/* Memory of the other end. */
struct remote {
	uint64_t addr;
	uint32_t rkey;
};

/* Both ends call these; each gets the other's memory. */
struct remote share(const struct buffer *buffer);
struct remote share_at(uint64_t addr, uint32_t rkey);

static inline struct remote
share_remote(struct remote own)
{
	return share_at(own.addr, own.rkey);
}

static inline struct remote
beyond(struct remote remote, int64_t offset)
{
	return (struct remote){ remote.addr + offset, remote.rkey };
}

/* links.c. Both ends call those that involve the peer. */

/* Export the QP, and read the record of the other end's. */
struct plv_endpoint_info meet(struct plv_qp *qp);

/* Connect in one call, and wait until the other end has too. Returns `qp`. */
struct plv_qp *qp_connect(struct plv_qp *qp);
#define connected_qp(...) qp_connect(qp_new(__VA_ARGS__))

/* To connect an RC QP by hand: get attributes that work, change some, and start. */
struct plv_qp_attr attributes_for_peer(struct plv_qp *qp);
void qp_make_ready_to_receive(struct plv_qp *qp, struct plv_qp_attr attr);
void qp_start(struct plv_qp *qp, struct plv_qp_attr attr);

void qp_move(struct plv_qp *qp, enum plv_qp_state state);
enum plv_qp_state qp_state(struct plv_qp *qp);

/* A signalled request of one piece, which must outlive it. */
struct plv_send_wr request(uint64_t id, uint8_t opcode, const struct plv_sge *local,
			   struct remote remote);
#define NOWHERE ((struct remote){ 0 })

void post(struct plv_qp *qp, struct plv_send_wr wr);
void post_one(struct plv_qp *qp, uint64_t id, uint8_t opcode, struct plv_sge local,
	      struct remote remote);
void post_receive(struct plv_qp *qp, uint64_t id, struct plv_sge local);

/* Post one request and await its success. */
struct plv_wc perform_one(struct plv_qp *qp, uint8_t opcode, struct plv_sge local,
			  struct remote remote);
#define perform(...) HERE(perform_one(__VA_ARGS__))

/* A request that opens a piece of a region through a window, under its next key. */
struct plv_send_wr bind_request(struct plv_mw *mw, const struct buffer *buffer, size_t offset,
				size_t length, uint32_t access);
/* Post a bind and await its success. Returns how peers name the window's first byte. */
struct remote bind_window(struct plv_qp *qp, struct plv_send_wr bind);

/* Both ends: a SEND each way arrives whole. */
void check_traffic_flows(struct plv_qp *qp);

/* Both ends: wait until the unreliable messages sent so far have been taken, dropped or lost. */
void await_stragglers(void);

/* completions.c */

/* As an expected status: any failure but a flush. */
#define SOME_ERROR (-1)

/* The standard's status where the device promises it, and otherwise the coarser one. */
static inline int
status_or(int exact, int coarse)
{
	return has(PLV_CAP_EXACT_STATUS) ? exact : coarse;
}

void check_completion(const struct plv_wc *wc, uint64_t id, int status);
struct plv_wc await_completion(struct plv_cq *cq, uint64_t id, int status);
void check_cq_stays_empty(struct plv_cq *cq);

#define expect_on(cq, id, status) HERE(await_completion(cq, id, status))
#define expect_send(id, status) expect_on(self.send_cq, id, status)
#define expect_receive(id, status) expect_on(self.recv_cq, id, status)
#define expect_nothing(cq) HERE(check_cq_stays_empty(cq))

/* Take such an event if there is one. Others are kept, as the two ends may share a device. */
bool take_event(enum plv_event_type type, const void *object, struct plv_event *event);
struct plv_event await_event(enum plv_event_type type, const void *object);
#define expect_event(type, object) HERE(await_event(type, object))

bool is_readable(int fd, int timeout_ms);

/* A counter of this end's device, since it was opened. */
uint64_t counter(const char *name);

/* data.c */

#define BLANK 0xee
#define MAX_PATTERN (5 * MIB)

/* MAX_PATTERN random bytes that depend on the seed alone. */
const uint8_t *pattern(unsigned int seed);

void compare_bytes(const void *actual, const void *expected, size_t length);
void compare_blank(const void *actual, size_t length);
/* The buffer has `expected` at `offset` and is blank elsewhere, the pages around it included. */
void compare_buffer(const struct buffer *buffer, size_t offset, const void *expected,
		    size_t length);

#define check_bytes(...) HERE(compare_bytes(__VA_ARGS__))
#define check_blank(...) HERE(compare_blank(__VA_ARGS__))
#define check_holds_only(...) HERE(compare_buffer(__VA_ARGS__))
#define check_untouched(buffer) check_holds_only(buffer, 0, "", 0)

#endif
