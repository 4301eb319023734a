/* SPDX-License-Identifier: BSD-3-Clause */
/* The XDP program, which picks our packets out of the interface's traffic. */
#ifndef PLV_XDP_PROGRAM_H
#define PLV_XDP_PROGRAM_H

#include "base/gid.h"

#define XDP_MAX_CHANNELS 256u

enum xdp_mode {
	XDP_MODE_AUTO,
	XDP_MODE_NATIVE,  /* in the interface's driver */
	XDP_MODE_GENERIC, /* after it, on any interface */
};

/* Descriptors, or -1. The program runs for as long as `attachment` is open. */
struct xdp_program {
	int sockets; /* a map from receive queues */
	int groups;  /* a map from multicast addresses to how many pollers have joined */
	int code, attachment;
};

#define XDP_NO_PROGRAM ((struct xdp_program){ -1, -1, -1, -1 })

/* xdp_program_close() follows in any case. */
int xdp_program_load(struct xdp_program *program, const struct plv_gid *own);
/* -EBUSY if the interface has another. */
int xdp_program_check_vacancy(const char *name, uint32_t interface);
int xdp_program_attach(struct xdp_program *program, const char *name, uint32_t interface,
		       enum xdp_mode mode);
void xdp_program_close(struct xdp_program *program);

/* A queue without a socket leaves its packets to the kernel. */
int xdp_program_add_socket(const struct xdp_program *program, uint32_t queue, int fd);
/* `change` is 1 or -1. For one thread at a time. */
int xdp_program_count_member(const struct xdp_program *program, const struct plv_gid *group,
			     int change);

#endif
