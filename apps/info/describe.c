/* SPDX-License-Identifier: BSD-3-Clause */
/* All that a device reports, as JSON; the text form is printed from the same object. */
#include <stdio.h>

#include "base/util.h"
#include "info.h"
#include "process.h"

#define NAME_WIDTH 30

struct bit_name {
	uint64_t bit;
	const char *name;
};

static const struct bit_name capabilities[] = {
	{ PLV_CAP_ATOMIC, "atomic" },
	{ PLV_CAP_UC, "uc" },
	{ PLV_CAP_UD, "ud" },
	{ PLV_CAP_GSI, "gsi" },
	{ PLV_CAP_SRQ, "srq" },
	{ PLV_CAP_FAST_REG, "fast_reg" },
	{ PLV_CAP_SQ_DRAIN, "sq_drain" },
	{ PLV_CAP_IN_ORDER, "in_order" },
	{ PLV_CAP_CQ_OVERFLOW, "cq_overflow" },
	{ PLV_CAP_EXACT_STATUS, "exact_status" },
	{ PLV_CAP_OFFLOAD, "offload" },
	{ PLV_CAP_QP_REUSE, "qp_reuse" },
	{ PLV_CAP_DC, "dc" },
	{ PLV_CAP_TID_RDMA, "tid_rdma" },
	{ PLV_CAP_GENERAL_ERR, "general_err" },
	{ PLV_CAP_MULTICAST, "multicast" },
	{ PLV_CAP_MW, "mw" },
	{ PLV_CAP_ON_DEMAND, "on_demand" },
	{ PLV_CAP_TIMESTAMP, "timestamp" },
	{ PLV_CAP_SRQ_RESIZE, "srq_resize" },
	{ PLV_CAP_ALLOCATOR, "allocator" },
	{ PLV_CAP_CM, "cm" },
	{ PLV_CAP_UD_ONLY, "ud_only" },
	{ PLV_CAP_NO_IMMEDIATE, "no_immediate" },
	{ 0 },
};

static const struct bit_name qp_attributes[] = {
	{ PLV_QP_SQD_NOTIFY, "sqd_notify" },
	{ PLV_QP_ACCESS, "access" },
	{ PLV_QP_PKEY_INDEX, "pkey_index" },
	{ PLV_QP_PORT, "port" },
	{ PLV_QP_QKEY, "qkey" },
	{ PLV_QP_AV, "av" },
	{ PLV_QP_PATH_MTU, "path_mtu" },
	{ PLV_QP_TIMEOUT, "timeout" },
	{ PLV_QP_RETRY_COUNT, "retry_count" },
	{ PLV_QP_RNR_RETRY, "rnr_retry" },
	{ PLV_QP_RQ_PSN, "rq_psn" },
	{ PLV_QP_MAX_RD_ATOMIC, "max_rd_atomic" },
	{ PLV_QP_MIN_RNR_TIMER, "min_rnr_timer" },
	{ PLV_QP_SQ_PSN, "sq_psn" },
	{ PLV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic" },
	{ 0 },
};

/* A bit without a name is shown as a number. */
static json_t *
name_bits(uint64_t bits, const struct bit_name *names)
{
	json_t *list = json_array();

	for (; names->bit; names++) {
		if (bits & names->bit)
			json_array_append_new(list, json_string(names->name));
		bits &= ~names->bit;
	}
	if (bits)
		json_array_append_new(list, json_sprintf("%#llx", (unsigned long long)bits));
	return list;
}

static json_t *
describe_limits(const struct plv_device_info *info)
{
#define LIMIT(field) #field, (json_int_t)RTE_MIN((uint64_t)info->field, (uint64_t)INT64_MAX)
	return json_pack("{sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI}",
			 LIMIT(max_mr_size), LIMIT(max_message_size), LIMIT(max_pollers),
			 LIMIT(max_pd), LIMIT(max_mr), LIMIT(max_cq), LIMIT(max_qp), LIMIT(max_srq),
			 LIMIT(max_ah), LIMIT(max_cq_depth), LIMIT(max_send_wr), LIMIT(max_recv_wr),
			 LIMIT(max_send_sge), LIMIT(max_read_sge), LIMIT(max_recv_sge),
			 LIMIT(max_inline), LIMIT(max_rd_atomic), LIMIT(max_fast_reg_pages),
			 LIMIT(max_mcast_groups), LIMIT(max_mcast_qps));
#undef LIMIT
}

static json_t *
describe_page_sizes(uint64_t bits)
{
	json_t *list = json_array();

	for (int bit = 0; bit < 63; bit++)
		if (bits >> bit & 1)
			json_array_append_new(list, json_integer(1LL << bit));
	return list;
}

static json_t *
describe_port(const struct plv_port_info *port)
{
	json_t *gids = json_array(), *pkeys = json_array();
	const uint8_t *mac = port->mac;
	char text[PLV_GID_TEXT_SIZE];

	for (uint32_t i = 0; i < port->gid_count; i++)
		json_array_append_new(gids, json_string(plv_gid_format(&port->gids[i], text)));
	for (uint32_t i = 0; i < port->pkey_count; i++)
		json_array_append_new(pkeys, json_sprintf("0x%04x", port->pkeys[i]));
	return json_pack("{sb si si so so so}", "link_up", port->link_up, "link_mtu",
			 (int)port->link_mtu, "path_mtu", (int)port->path_mtu, "mac",
			 json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2],
				      mac[3], mac[4], mac[5]),
			 "gids", gids, "pkeys", pkeys);
}

static json_t *
describe_counters(struct plv_device *device)
{
	int capacity = app_call(plv_device_counters(device, NULL, 0), "read the counters");

	if (capacity < 0)
		return NULL;

	struct plv_counter counters[capacity + 1];
	int count = app_call(plv_device_counters(device, counters, (unsigned int)capacity),
			     "read the counters");
	json_t *object = count < 0 ? NULL : json_object();

	for (int i = 0; i < count && i < capacity; i++)
		json_object_set_new(object, counters[i].name,
				    json_integer((json_int_t)counters[i].value));
	return object;
}

static json_t *
describe_sharers(const char *name)
{
	struct processes all;

	if (processes_read(&all) < 0)
		return NULL;

	json_t *holders = holders_of_name(&all, name), *pids = json_array();

	for (size_t i = 0; i < json_array_size(holders); i++)
		json_array_append(pids, json_object_get(json_array_get(holders, i), "pid"));
	json_decref(holders);
	processes_free(&all);
	return pids;
}

static json_t *
describe_all(struct plv_device *device)
{
	struct plv_device_info info = { .size = sizeof(info) };
	struct plv_port_info port = { .size = sizeof(port) };

	if (app_call(plv_device_query(device, &info), "query the device") < 0 ||
	    app_call(plv_port_query(device, &port), "query the port") < 0)
		return NULL;
	return json_pack("{so ss so ss si so so so so so so so}", "device",
			 app_json_text(info.name), "driver", info.driver, "firmware",
			 app_json_text(info.firmware), "protocol", plv_protocol_name(info.protocol),
			 "numa_node", info.numa_node, "shared_with_pids",
			 describe_sharers(info.name), "capabilities",
			 name_bits(info.capabilities, capabilities), "unenforced_attrs",
			 name_bits(info.unenforced_attrs, qp_attributes), "page_sizes",
			 describe_page_sizes(info.page_sizes), "port", describe_port(&port),
			 "limits", describe_limits(&info), "counters", describe_counters(device));
}

static void
print_value(const json_t *value)
{
	if (json_is_string(value))
		printf(" %s", json_string_value(value));
	else if (json_is_integer(value))
		printf(" %lld", json_integer_value(value));
	else if (json_is_boolean(value))
		printf(" %s", json_is_true(value) ? "yes" : "no");
	else if (json_array_size(value) == 0)
		printf(" none");
	for (size_t i = 0; i < json_array_size(value); i++)
		print_value(json_array_get(value, i));
}

static void
print_field(int indent, const char *name, const json_t *value)
{
	printf("%*s%-*s", indent, "", NAME_WIDTH - indent, name);
	print_value(value);
	putchar('\n');
}

int
describe_device(struct plv_device *device, bool json)
{
	const char *name, *inner_name;
	json_t *description = describe_all(device), *value, *inner;

	if (!description)
		return -1;
	if (json)
		return app_print_json(description);
	json_object_foreach(description, name, value) {
		if (json_is_object(value))
			puts(name);
		else
			print_field(0, name, value);
		json_object_foreach(value, inner_name, inner)
			print_field(2, inner_name, inner);
	}
	json_decref(description);
	return 0;
}
