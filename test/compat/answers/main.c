/* SPDX-License-Identifier: BSD-3-Clause */
/* Usage: compat-answers IPV4-ADDRESS-OF-THE-DEVICE [PATTERN-OF-TESTS] */
#include <arpa/inet.h>

#include "answers.h"

struct sockaddr_in here = { .sin_family = AF_INET };
int gid_index;
struct ibv_context *context;
bool is_soft_roce;

int
main(int argc, char **argv)
{
	struct ibv_context **devices = rdma_get_devices(NULL);
	union ibv_gid gid;

	if (argc < 2 || inet_pton(AF_INET, argv[1], &here.sin_addr) != 1 || !devices) {
		fprintf(stderr, "%s needs an RDMA device, and its IPv4 address\n", argv[0]);
		return 2;
	}
	if (argc > 2)
		cmocka_set_test_filter(argv[2]);
	context = devices[0];
	rdma_free_devices(devices);
	is_soft_roce = strncmp(ibv_get_device_name(context->device), "rxe", 3) == 0;
	while (!ibv_query_gid(context, 1, gid_index, &gid) &&
	       memcmp(&gid.raw[12], &here.sin_addr, sizeof(here.sin_addr)) != 0)
		gid_index++;
	return run_verbs_answers() + run_cm_answers() > 0;
}
