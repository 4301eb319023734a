/* SPDX-License-Identifier: BSD-3-Clause */
/* A process's one RC QP and one region, on pollverbs or on libibverbs. Failures exit. */
#ifndef VM_END_H
#define VM_END_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define END_QUEUE_DEPTH 64
#define END_PSN 0xfffff0 /* wraps at once */
#define END_QKEY 0x11223344

struct end_record {
	uint8_t gid[16];
	uint64_t addr;
	uint32_t key;
	uint32_t qp_num;
	uint32_t datagram_qp_num; /* 0 if there is none */
};

enum end_op {
	END_WRITE,
	END_WRITE_IMM,
	END_SEND,
	END_SEND_IMM,
	END_DATAGRAM, /* with an immediate */
	END_READ,
	END_FETCH_ADD,
	END_COMPARE_SWAP
};

/* Offsets count from the start of each end's region. */
struct end_request {
	enum end_op op;
	size_t local;
	size_t remote;
	uint32_t length;
	uint32_t imm;
	uint64_t compare_add;
	uint64_t swap;
};

struct end_completion {
	uint32_t length;
	uint32_t imm;
};

/* Returns a zeroed region of `size` bytes, which does not start on a page boundary. */
uint8_t *end_open(const char *name, size_t size, struct end_record *self);
/* Optional, for a device on a wire: add a UD QP, overlap READs, and recover sooner from loss. */
void end_add_datagrams(struct end_record *self);
void end_connect(const struct end_record *peer);
void end_post_recv(bool datagram, size_t offset, uint32_t length);
/* Let a device that has no engine of its own answer its peer. */
void end_serve(void);
void end_post_send(const struct end_request *request);
bool end_poll(bool receive, struct end_completion *completion);
void end_close(void);

#endif
