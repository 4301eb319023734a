/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The /pollverbs/ commands of DPDK's telemetry.
 *
 * They run on DPDK's threads, one for each client. They name objects by
 * number, find them afresh under the device's lock, and never pause a data path.
 */
#include <ctype.h>
#include <stdio.h>

#include "dpdk/telemetry.h"
#include "registry.h"
#include "verbs/driver.h"

/* Of list entries or counters. So many of the longest counters fit a reply's 16 KiB. */
#define PAGE 128u
#define MAX_NUMBERS 2

struct request;

struct command {
	const char *path;
	const char *usage;
	const char *help;
	unsigned int required, allowed; /* numbers; the first is the device, if one is required */
	int (*answer)(struct request *request);
};

struct request {
	const struct command *command;
	uint32_t numbers[MAX_NUMBERS];
	struct plv_device *dev;
	struct rte_tel_data *reply;
	int err;
};

/* The lowest numbers from `from` on, in order. Objects that come and go shift no other. */
struct page {
	uint32_t from;
	unsigned int count;
	uint32_t numbers[PAGE + 1]; /* the last starts the next page */
};

static void
page_offer(struct page *page, uint32_t number)
{
	if (number < page->from || (page->count > PAGE && number >= page->numbers[PAGE]))
		return;

	unsigned int place = page->count > PAGE ? PAGE : page->count++;

	for (; place > 0 && page->numbers[place - 1] > number; place--)
		page->numbers[place] = page->numbers[place - 1];
	page->numbers[place] = number;
}

static int
page_reply(const struct page *page, const char *key, struct rte_tel_data *reply)
{
	struct rte_tel_data *list = rte_tel_data_alloc();

	if (!list)
		return plv_fail(ENOMEM, "out of memory");
	rte_tel_data_start_array(list, RTE_TEL_INT_VAL);
	for (unsigned int i = 0; i < RTE_MIN(page->count, PAGE); i++)
		rte_tel_data_add_array_int(list, (int)page->numbers[i]);
	rte_tel_data_add_dict_container(reply, key, list, 0);
	if (page->count > PAGE)
		plv_tel_add_uint(reply, "next", page->numbers[PAGE]);
	return 0;
}

static void
offer_device(struct plv_device *dev, void *page)
{
	page_offer(page, dev->id);
}

static int
list_devices(struct request *request)
{
	struct page page = { .from = request->numbers[0] };

	plv_each_device(offer_device, &page);
	return page_reply(&page, "devices", request->reply);
}

static int
describe_device(struct request *request)
{
	struct rte_tel_data *reply = request->reply;
	struct plv_device *dev = request->dev;
	char text[PLV_GID_TEXT_SIZE];

	if (dev->ops->port_refresh)
		dev->ops->port_refresh(dev);
	rte_tel_data_add_dict_string(reply, "device", dev->info.name);
	rte_tel_data_add_dict_string(reply, "driver", dev->info.driver);
	rte_tel_data_add_dict_string(reply, "address", plv_gid_format(dev->port.gids, text));
	rte_tel_data_add_dict_int(reply, "numa_node", dev->info.numa_node);
	plv_tel_add_uint(reply, "link_up", dev->port.link_up);
	plv_tel_add_uint(reply, "link_mtu", dev->port.link_mtu);
	plv_tel_add_uint(reply, "path_mtu", dev->port.path_mtu);
	plv_tel_add_uint(reply, "pollers", dev->count.pollers);
	plv_tel_add_uint(reply, "pds", dev->count.pds);
	plv_tel_add_uint(reply, "mrs", dev->count.mrs);
	plv_tel_add_uint(reply, "cqs", dev->count.cqs);
	plv_tel_add_uint(reply, "qps", dev->count.qps);
	plv_tel_add_uint(reply, "srqs", dev->count.srqs);
	plv_tel_add_uint(reply, "ahs", dev->count.ahs);
	return 0;
}

static int
list_counters(struct request *request)
{
	struct plv_device *dev = request->dev;
	const uint32_t from = request->numbers[1];
	struct plv_counter counters[PAGE];
	struct plv_counters list = { .out = counters, .capacity = PAGE, .skip = from };
	int err = dev->ops->counters(dev, &list);

	if (err)
		return err;
	for (uint32_t i = from; i < list.count && i - from < PAGE; i++)
		plv_tel_add_uint(request->reply, counters[i - from].name, counters[i - from].value);
	if (list.count > (uint64_t)from + PAGE)
		plv_tel_add_uint(request->reply, "next", from + PAGE);
	return 0;
}

static int
list_pollers(struct request *request)
{
	struct page page = { .from = request->numbers[1] };
	const struct plv_poller *poller;

	LIST_FOREACH(poller, &request->dev->pollers, link)
		page_offer(&page, poller->index);
	return page_reply(&page, "pollers", request->reply);
}

static int
describe_poller(struct request *request)
{
	const struct plv_poller *poller;
	const struct plv_qp *qp;
	uint32_t qps = 0, failed = 0;

	LIST_FOREACH(poller, &request->dev->pollers, link)
		if (poller->index == request->numbers[1])
			break;
	if (!poller)
		return plv_fail(ENOENT, "the device has no poller %u", request->numbers[1]);
	LIST_FOREACH(qp, &request->dev->qps, link) {
		qps += qp->poller == poller;
		failed += qp->poller == poller && plv_load(&qp->state) == PLV_QPS_ERR;
	}
	rte_tel_data_add_dict_string(request->reply, "mode", plv_poller_mode_name(poller->mode));
	plv_tel_add_uint(request->reply, "thread_safe", plv_poller_is_thread_safe(poller));
	plv_tel_add_uint(request->reply, "qps", qps);
	plv_tel_add_uint(request->reply, "failed_qps", failed);
	return 0;
}

static int
list_qps(struct request *request)
{
	struct page page = { .from = request->numbers[1] };
	const struct plv_qp *qp;

	LIST_FOREACH(qp, &request->dev->qps, link)
		page_offer(&page, qp->num);
	return page_reply(&page, "qps", request->reply);
}

static void
add_counters(struct rte_tel_data *reply, struct plv_qp *qp)
{
	struct plv_counter counters[RTE_DIM(plv_qp_counter_list)];
	const int count = plv_qp_counters(qp, counters, RTE_DIM(counters));

	for (int i = 0; i < count; i++)
		plv_tel_add_uint(reply, counters[i].name, counters[i].value);
}

/* In pieces, as DPDK's strings are short. */
static void
add_last_error(struct rte_tel_data *reply, struct plv_qp *qp)
{
	const char *text = plv_qp_last_error(qp);
	struct rte_tel_data *pieces = *text ? rte_tel_data_alloc() : NULL;
	char piece[RTE_TEL_MAX_STRING_LEN];

	if (!pieces)
		return;
	rte_tel_data_start_array(pieces, RTE_TEL_STRING_VAL);
	for (; *text; text += strlen(piece)) {
		snprintf(piece, sizeof(piece), "%.*s", (int)sizeof(piece) - 1, text);
		rte_tel_data_add_array_string(pieces, piece);
	}
	rte_tel_data_add_dict_container(reply, "last_error", pieces, 0);
}

/* Keys stay out of it: they are what lets a peer in. */
static int
describe_qp(struct request *request)
{
	struct rte_tel_data *reply = request->reply;
	char text[PLV_GID_TEXT_SIZE];
	struct plv_qp *qp;

	LIST_FOREACH(qp, &request->dev->qps, link)
		if (qp->num == request->numbers[1])
			break;
	if (!qp)
		return plv_fail(ENOENT, "the device has no QP %u", request->numbers[1]);
	rte_tel_data_add_dict_string(reply, "type", plv_qp_type_name(qp->init.type));
	rte_tel_data_add_dict_string(reply, "state", plv_qp_state_name(plv_load(&qp->state)));
	plv_tel_add_uint(reply, "poller", qp->poller->index);
	plv_tel_add_uint(reply, "max_send_wr", qp->init.max_send_wr);
	plv_tel_add_uint(reply, "max_recv_wr", qp->init.max_recv_wr);
	plv_tel_add_uint(reply, "max_inline", qp->init.max_inline);
	plv_tel_add_uint(reply, "has_srq", qp->init.srq != NULL);
	add_counters(reply, qp);
	add_last_error(reply, qp);
	if (!plv_qp_is_connected(qp) || !qp->attr.dest_qpn)
		return 0;
	rte_tel_data_add_dict_string(reply, "peer", plv_gid_format(&qp->attr.av.dgid, text));
	plv_tel_add_uint(reply, "peer_qpn", qp->attr.dest_qpn);
	plv_tel_add_uint(reply, "path_mtu", qp->attr.path_mtu);
	return 0;
}

#define COMMAND(name, usage, what, ...)                                                            \
	{                                                                                          \
		"/pollverbs/" name, usage, "Returns " what ". Parameters: " usage, __VA_ARGS__     \
	}

static const struct command commands[] = {
	COMMAND("list", "[FROM]", "the numbers of open RDMA devices", 0, 1, list_devices),
	COMMAND("info", "DEVICE", "a device's port and object counts", 1, 1, describe_device),
	COMMAND("counters", "DEVICE[,FROM]", "a device's counters", 1, 2, list_counters),
	COMMAND("pollers", "DEVICE[,FROM]", "the numbers of its pollers", 1, 2, list_pollers),
	COMMAND("poller", "DEVICE,POLLER", "a poller's mode and load", 2, 2, describe_poller),
	COMMAND("qps", "DEVICE[,FROM]", "the numbers of its QPs", 1, 2, list_qps),
	COMMAND("qp", "DEVICE,QP", "a QP's state, peer and counters", 2, 2, describe_qp),
};

static int
read_numbers(struct request *request, const char *text)
{
	const struct command *command = request->command;
	unsigned int count = 0;

	for (text += strspn(text, " \t\r\n"); isdigit((unsigned char)*text); count++) {
		char *end;
		unsigned long long number = strtoull(text, &end, 10);

		if (count == command->allowed || number > UINT32_MAX)
			break;
		request->numbers[count] = (uint32_t)number;
		text = end + strspn(end, ", \t\r\n");
	}
	if (*text || count < command->required)
		return plv_fail(EINVAL, "give decimal numbers: %s,%s", command->path,
				command->usage);
	return 0;
}

static void
answer_if_named(struct plv_device *dev, void *context)
{
	struct request *request = context;

	if (dev->id != request->numbers[0])
		return;
	request->dev = dev;
	GUARD_MUTEX(&dev->lock);
	request->err = request->command->answer(request);
}

static int
answer(struct request *request)
{
	if (!request->command->required)
		return request->command->answer(request);
	plv_each_device(answer_if_named, request);
	return request->dev ? request->err
			    : plv_fail(ENODEV, "no device %u is open; see /pollverbs/list",
				       request->numbers[0]);
}

/* A failing callback would reach the client as a bare null, so a reason goes in the reply. */
static int
serve(const char *path, const char *parameters, struct rte_tel_data *reply)
{
	struct request request = { .command = commands, .reply = reply };

	while (strcmp(request.command->path, path) != 0)
		request.command++;
	rte_tel_data_start_dict(reply);
	if (read_numbers(&request, parameters ?: "") || answer(&request))
		rte_tel_data_add_dict_string(reply, "error", plv_last_error());
	return 0;
}

/*
 * At load time, as with DPDK's own libraries. It starts nothing: the commands answer if and when
 * the process has an EAL. Not static, so that a link against the archive can ask for this file.
 */
__attribute__((constructor)) void
plv_telemetry_start(void)
{
	plv_telemetry_outlive_children();
	for (size_t i = 0; i < RTE_DIM(commands); i++)
		rte_telemetry_register_cmd(commands[i].path, serve, commands[i].help);
}
