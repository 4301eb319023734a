/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded into plv-bench: spoils one request, as a faulty device might. $SPOIL says how. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <pollverbs.h>

#define VICTIM 20

static void
spoil(const char *how, struct plv_send_wr *wr, struct plv_sge *sge)
{
	if (strcmp(how, "bit") == 0)
		((uint8_t *)(uintptr_t)sge->addr)[sge->length / 2] ^= 0x10;
	else if (strcmp(how, "short") == 0)
		sge->length--;
	else if (strcmp(how, "address") == 0)
		wr->remote_addr += 8;
	else if (strcmp(how, "operand") == 0)
		wr->compare_add++;
	else if (strcmp(how, "key") == 0)
		wr->rkey ^= 1;
	else
		abort();
}

int
plv_post_send(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count)
{
	static unsigned int calls;
	__typeof__(&plv_post_send) real = dlsym(RTLD_NEXT, "plv_post_send");
	const char *how = getenv("SPOIL");

	if (++calls != VICTIM || !how)
		return real(qp, wrs, count);

	struct plv_send_wr wr = wrs[0];
	struct plv_sge sge = wr.sg_list[0];

	wr.sg_list = &sge;
	spoil(how, &wr, &sge);
	return real(qp, &wr, 1);
}
