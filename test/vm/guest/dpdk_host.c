/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: vm-dpdk-host EAL-OPTIONS -- ADAPTER OWN-IP NEIGHBOUR-IP
 * A DPDK application with one port, which asks a neighbour for its MAC address before, while and
 * after it has the adapter open. Its heap must have a limit below TOO_MUCH.
 */
#include <arpa/inet.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include <rte_arp.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>

#include <pollverbs.h>

#include "must.h"

#define DEADLINE_S 60
#define RING 256
#define LARGE (3u << 20)
#define TOO_MUCH (1u << 30)

struct arp_frame {
	struct rte_ether_hdr ether;
	struct rte_arp_hdr arp;
};

static struct rte_mempool *pool;
static rte_be32_t own_ip, neighbour_ip;
static int log_type, logged_lines, sunk_lines;
static char logged[512];

static ssize_t
keep_line(void *cookie __rte_unused, const char *text, size_t size)
{
	if (rte_log_cur_msg_logtype() == log_type &&
	    rte_log_cur_msg_loglevel() == RTE_LOG_WARNING) {
		snprintf(logged, sizeof(logged), "%.*s", (int)size, text);
		logged_lines++;
	}
	return (ssize_t)fwrite(text, 1, size, stderr);
}

static void
sink(void *context __rte_unused, enum plv_log_level level __rte_unused,
     const char *text __rte_unused)
{
	sunk_lines++;
}

static void
start_port(void)
{
	pool = rte_pktmbuf_pool_create("host", 4 * RING - 1, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
	MUST(pool && rte_eth_dev_count_avail() == 1);
	MUST(rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){ 0 }) == 0);
	MUST(rte_eth_rx_queue_setup(0, 0, RING, 0, NULL, pool) == 0);
	MUST(rte_eth_tx_queue_setup(0, 0, RING, 0, NULL) == 0);
	MUST(rte_eth_dev_start(0) == 0);
}

/* Each call speaks for another address, so that no earlier reply will do. */
static struct rte_mbuf *
ask_neighbour(void)
{
	const uint64_t deadline = rte_get_timer_cycles() + DEADLINE_S * rte_get_timer_hz();
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);

	MUST(mbuf);
	own_ip = htonl(ntohl(own_ip) + 1);

	struct arp_frame *frame = (struct arp_frame *)rte_pktmbuf_append(mbuf, sizeof(*frame));

	*frame = (struct arp_frame){
		.ether.ether_type = htons(RTE_ETHER_TYPE_ARP),
		.arp = { htons(RTE_ARP_HRD_ETHER),
			 htons(RTE_ETHER_TYPE_IPV4),
			 RTE_ETHER_ADDR_LEN,
			 sizeof(own_ip),
			 htons(RTE_ARP_OP_REQUEST),
			 { .arp_sip = own_ip, .arp_tip = neighbour_ip } },
	};
	memset(&frame->ether.dst_addr, 0xff, RTE_ETHER_ADDR_LEN);
	MUST(rte_eth_macaddr_get(0, &frame->ether.src_addr) == 0);
	frame->arp.arp_data.arp_sha = frame->ether.src_addr;
	MUST(rte_eth_tx_burst(0, 0, &mbuf, 1) == 1);
	for (;; sched_yield()) {
		MUST(rte_get_timer_cycles() < deadline);
		if (!rte_eth_rx_burst(0, 0, &mbuf, 1))
			continue;
		frame = rte_pktmbuf_mtod(mbuf, struct arp_frame *);
		if (frame->ether.ether_type == htons(RTE_ETHER_TYPE_ARP) &&
		    frame->arp.arp_opcode == htons(RTE_ARP_OP_REPLY) &&
		    frame->arp.arp_data.arp_tip == own_ip)
			return mbuf;
		rte_pktmbuf_free(mbuf);
	}
}

static size_t
heap_in_use(void)
{
	struct rte_malloc_socket_stats stats;

	MUST(rte_malloc_get_socket_stats(0, &stats) == 0);
	return stats.heap_allocsz_bytes;
}

static bool
has_memory_beside_eal(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;
	char line[512];

	MUST(maps);
	while (fgets(line, sizeof(line), maps))
		found |= strstr(line, "memfd:pollverbs (deleted)") != NULL;
	fclose(maps);
	return found;
}

/* The warning that this brings is the line by which the log is tested. */
static void
ask_for_a_polling_core(struct plv_device *dev)
{
	struct plv_poller_attr attr = { sizeof(attr), PLV_POLLER_CORE, PLV_POLLER_F_PINNED, 0 };
	struct plv_poller *poller;

	MUST_PLV(plv_poller_create(dev, &attr, &poller));
	MUST_PLV(plv_poller_query(poller, &attr));
	MUST(attr.mode == PLV_POLLER_CALLER && !attr.flags);
	MUST_PLV(plv_poller_destroy(poller));
}

static void
check_log(struct plv_device *dev)
{
	ask_for_a_polling_core(dev);
	MUST(logged_lines == 1 && strstr(logged, "no polling core"));
	rte_log_set_level(log_type, RTE_LOG_ERR);
	ask_for_a_polling_core(dev);
	rte_log_set_level(log_type, RTE_LOG_WARNING);
	plv_log_set_sink(sink, NULL);
	ask_for_a_polling_core(dev);
	plv_log_set_sink(NULL, NULL);
	MUST(logged_lines == 1 && sunk_lines == 1);
}

/* A WRITE between two QPs of the adapter. */
static void
copy(struct plv_device *dev, void *to, void *from, uint32_t length)
{
	struct plv_endpoint records[2];
	struct plv_mr *source, *target;
	struct plv_poller *poller;
	struct plv_qp *qps[2];
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_wc wc;

	MUST_PLV(plv_poller_create(dev, NULL, &poller));
	MUST_PLV(plv_pd_create(dev, &pd));
	MUST_PLV(plv_cq_create(poller, NULL, &cq));
	for (int i = 0; i < 2; i++) {
		MUST_PLV(plv_qp_create(pd, PLV_SIZED(plv_qp_init, .send_cq = cq), &qps[i]));
		MUST_PLV(plv_qp_export(qps[i], &records[i]));
	}
	MUST_PLV(plv_qp_connect(qps[0], &records[1]) ?: plv_qp_connect(qps[1], &records[0]));
	MUST_PLV(plv_mr_reg(pd, from, length, 0, &source));
	MUST_PLV(plv_mr_reg(pd, to, length, PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE,
			    &target));

	const struct plv_sge sge = { (uintptr_t)from, length, plv_mr_lkey(source) };
	const struct plv_send_wr wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = PLV_WR_WRITE,
					.flags = PLV_SEND_SIGNALED,
					.remote_addr = (uintptr_t)to,
					.rkey = plv_mr_rkey(target) };

	MUST(plv_post_send(qps[0], &wr, 1) == 1);
	rte_pktmbuf_free(ask_neighbour());
	MUST_PLV(plv_cq_wait(cq, &wc, 1, DEADLINE_S * 1000));
	MUST(wc.status == PLV_WC_SUCCESS && memcmp(to, from, length) == 0);
	MUST(!has_memory_beside_eal());
	MUST_PLV(plv_mr_dereg(source) ?: plv_mr_dereg(target));
	MUST_PLV(plv_qp_destroy(qps[0]) ?: plv_qp_destroy(qps[1]) ?: plv_cq_destroy(cq));
	MUST_PLV(plv_pd_destroy(pd) ?: plv_poller_destroy(poller));
}

static void
check_memory(struct plv_device *dev)
{
	struct rte_mbuf *reply = ask_neighbour();
	void *small, *large[2], *beyond;

	MUST_PLV(plv_mem_alloc(dev, reply->data_len, &small));
	MUST_PLV(plv_mem_alloc(dev, LARGE, &large[0]));
	MUST_PLV(plv_mem_alloc(dev, LARGE, &large[1]));
	MUST(rte_mem_virt2memseg(small, NULL) && rte_mem_virt2memseg(large[0], NULL));
	MUST(plv_mem_page_size(large[0]) == RTE_PGSIZE_2M);
	for (uint32_t i = 0; i < LARGE / sizeof(i); i++)
		((uint32_t *)large[0])[i] = i;
	/* What the port has received goes to the adapter as it lies. */
	copy(dev, small, rte_pktmbuf_mtod(reply, void *), reply->data_len);
	copy(dev, large[1], large[0], LARGE);
	MUST_PLV(plv_mem_free(dev, small) ?: plv_mem_free(dev, large[0]) ?: plv_mem_free(dev, large[1]));
	rte_pktmbuf_free(reply);

	MUST_PLV(plv_mem_alloc(dev, TOO_MUCH, &beyond));
	MUST(has_memory_beside_eal() && strstr(logged, "EAL's heap has no room for 1024 MiB"));
	MUST_PLV(plv_mem_free(dev, beyond));
}

int
main(int argc, char **argv)
{
	const int used = rte_eal_init(argc, argv);
	struct plv_device *dev;

	MUST(used >= 0 && argc - used == 4);
	argv += used;
	MUST(inet_pton(AF_INET, argv[2], &own_ip) && inet_pton(AF_INET, argv[3], &neighbour_ip));
	log_type = rte_log_register("pmd.rdma.pollverbs");
	rte_openlog_stream(fopencookie(NULL, "w", (cookie_io_functions_t){ .write = keep_line }));
	start_port();
	rte_pktmbuf_free(ask_neighbour());

	const size_t before = heap_in_use();

	MUST_PLV(plv_device_open(argv[1], &dev));
	MUST(heap_in_use() > before);
	check_log(dev);
	check_memory(dev);
	MUST_PLV(plv_device_close(dev));
	MUST(heap_in_use() == before);
	rte_pktmbuf_free(ask_neighbour());
	MUST(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0 && rte_eal_cleanup() == 0);
	return 0;
}
