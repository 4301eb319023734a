/* SPDX-License-Identifier: BSD-3-Clause */
/* The short way: addresses as text, and calls that wait for their result. */
#include <ctype.h>
#include <limits.h>

#include "cm/internal.h"

#define SPACES " \t\r\n"
#define EXTRA_RTUS 3

static int
parse_host(const char *text, size_t length, struct plv_gid *ip)
{
	const bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
	char host[PLV_GID_TEXT_SIZE] = "";

	length -= bracketed ? 2 : 0;
	if (length >= sizeof(host) || (!bracketed && memchr(text, ':', length)))
		return -EINVAL;
	memcpy(host, text + bracketed, length);
	return length ? plv_gid_parse(host, ip) : 0;
}

int
plv_cm_addr_parse(const char *text, struct plv_cm_addr *addr)
{
	PLV_REQUIRE(text);
	PLV_REQUIRE(addr);

	const char *start = text + strspn(text, SPACES), *colon = strrchr(start, ':');
	struct plv_gid ip = { 0 };
	char *end = NULL;
	unsigned long port =
		colon && isdigit((unsigned char)colon[1]) ? strtoul(colon + 1, &end, 10) : 0;

	if (!end || end[strspn(end, SPACES)] || port > UINT16_MAX ||
	    parse_host(start, colon - start, &ip) < 0)
		return plv_fail(EINVAL,
				"\"%s\" is not an address and a port, such as 192.0.2.1:7471 or "
				"[2001:db8::1]:7471",
				text);
	*addr = (struct plv_cm_addr){ ip, port };
	return 0;
}

/* Returns the timeout in milliseconds. */
static int
read_param(const struct plv_cm_param *param, struct plv_cm_param *p)
{
	int err = plv_sized_in(p, sizeof(*p), param, "plv_cm_param");

	if (!err && !p->qp)
		err = plv_fail(EINVAL, "plv_cm_dial and plv_cm_answer need param->qp");
	return err ?: (int)RTE_MIN(p->timeout_ms ?: CM_DEFAULT_TIMEOUT_MS, (uint32_t)INT_MAX);
}

static void
close_id(void *id)
{
	plv_cm_close(id);
}

/* The caller has not been given the id yet, so could not close it after a cancellation. */
static int
await_result(struct plv_cm_id *id, const struct plv_cm_param *p)
{
	/* Unless the caller has set a limit, the id's own timer gives the result. */
	const int timeout_ms = p->timeout_ms ? (int)RTE_MIN(p->timeout_ms, (uint32_t)INT_MAX)
					     : (int)(2 * CM_LONGEST_WAIT_NS / PLV_MS);
	char peer[CM_ADDR_TEXT_SIZE];
	struct plv_cm_event event;
	int err;

	pthread_cleanup_push(close_id, id);
	err = plv_cm_wait(id->cm, id, &event, timeout_ms);
	pthread_cleanup_pop(false);
	if (err == -ETIMEDOUT)
		return plv_fail(ETIMEDOUT, "%s did not answer in %d ms",
				cm_addr_format(&id->info.peer, peer), timeout_ms);
	return err ?: event.status;
}

static int
keep_if_connected(int err, struct plv_cm_id *id, struct plv_cm_id **kept)
{
	if (err)
		plv_cm_close(id);
	else
		*kept = id;
	return err;
}

int
plv_cm_dial(struct plv_cm *cm, const char *peer, const struct plv_cm_param *param,
	    struct plv_cm_id **id)
{
	struct plv_qp_init init = { .size = sizeof(init) };
	struct plv_cm_id *dialled = NULL;
	struct plv_cm_addr addr;
	struct plv_cm_param p;

	PLV_REQUIRE(cm);
	PLV_REQUIRE(peer);
	PLV_REQUIRE(id);

	int err = RTE_MIN(read_param(param, &p), 0) ?: plv_cm_addr_parse(peer, &addr);

	err = err ?: plv_qp_query(p.qp, NULL, &init);
	if (!err)
		err = plv_cm_bind(cm, init.type == PLV_QPT_UD ? PLV_CM_UDP : PLV_CM_TCP, NULL,
				  &dialled);
	err = err ?: plv_cm_connect(dialled, &addr, param) ?: await_result(dialled, &p);
	/* Nothing confirms an RTU, and this caller may not be back to see the peer ask again. */
	if (!err && !cm->has_thread && !cm->connector) {
		CM_ENTERED(cm);
		for (int i = 0; i < EXTRA_RTUS && dialled->state == CM_ESTABLISHED; i++)
			cm_resend(dialled);
	}
	return keep_if_connected(err, dialled, id);
}

int
plv_cm_answer(struct plv_cm_id *listener, const struct plv_cm_param *param, struct plv_cm_id **id)
{
	struct plv_cm_event request;
	struct plv_cm_param p;

	PLV_REQUIRE(listener);
	PLV_REQUIRE(id);

	const int timeout_ms = read_param(param, &p);

	if (timeout_ms < 0)
		return timeout_ms;
	if (!listener->backlog)
		return plv_fail(EINVAL, "the id is not listening: call plv_cm_listen first");

	int err = plv_cm_wait(listener->cm, listener, &request, timeout_ms);

	if (err == -ETIMEDOUT)
		return plv_fail(ETIMEDOUT, "nobody connected to port %u in %d ms",
				listener->info.local.port, timeout_ms);
	if (err)
		return err;
	err = plv_cm_accept(request.id, param) ?: await_result(request.id, &p);
	return keep_if_connected(err, request.id, id);
}
