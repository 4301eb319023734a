/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded to show that the checks can fail: a library with the fault that $FAULT names. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pollverbs.h>

#define LEAK (256u << 10)

static void *volatile leaked;

static bool
has_fault(const char *name)
{
	const char *fault = getenv("FAULT");

	return fault && strcmp(fault, name) == 0;
}

int
plv_qp_destroy(struct plv_qp *qp)
{
	__typeof__(&plv_qp_destroy) real = dlsym(RTLD_NEXT, "plv_qp_destroy");

	if (has_fault("heap"))
		leaked = malloc(LEAK);
	if (has_fault("descriptor") && dup(STDERR_FILENO) < 0)
		abort();
	return real(qp);
}

/* A WRITE loses its last byte. */
int
plv_post_send(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	__typeof__(&plv_post_send) real = dlsym(RTLD_NEXT, "plv_post_send");

	if (has_fault("byte") && wrs->opcode == PLV_WR_WRITE)
		((struct plv_sge *)wrs->sg_list)[wrs->num_sge - 1].length--;
	return real(qp, wrs, count);
}
