/* SPDX-License-Identifier: BSD-3-Clause */
/* plv-bench: which ends this process runs, on which CPUs and which device. */
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "core/cycles.h"
#include "core/session.h"
#include "shell/shell.h"

#define MEMIF_BUFFER 4352
#define FRAME_OVERHEAD 18 /* an Ethernet header and a VLAN tag */
#define EXIT_SECONDS 10.0 /* for the other process of a pair to clean up */

struct process {
	struct session session;
	struct options options;
	char **argv;
	int eal_split;
	bool client;   /* its first side is */
	pid_t pair_id; /* the same in both processes of a pair */
	int cpu;       /* its own; -1: any */
	int other_cpu; /* the other process's, or the model's */
	struct plv_device *device;
};

/* Room for the device's mtu=, or else for a path MTU of 4096. Frames copy fastest without gaps. */
static unsigned long
memif_buffer_size(const char *device)
{
	const char *mtu = strcasestr(device, ",mtu=");
	const unsigned long bytes = mtu ? strtoul(mtu + strlen(",mtu="), NULL, 0) : 0;

	return bytes && bytes < MEMIF_BUFFER
		       ? RTE_ALIGN_CEIL(bytes + FRAME_OVERHEAD, PLV_CACHE_LINE)
		       : MEMIF_BUFFER;
}

static int
open_device(struct process *p)
{
	const struct options *o = &p->options;
	char memif[128] = "";

	if (o->pair && strcasestr(o->device, "iface=") && !strcasestr(o->device, "port="))
		return app_fail("an interface serves one process, so --pair cannot use it: run a "
				"server and a client on two hosts");
	/* The ends of "--pair -d eth": memif on an abstract socket. */
	if (o->pair && options_device_is(o, "eth") && !strcasestr(o->device, "port="))
		snprintf(memif, sizeof(memif),
			 ",ip=192.0.2.%d/24,port=net_memif0,role=%s,socket=/plv-bench-%d,bsize=%lu",
			 p->client ? 2 : 1, p->client ? "client" : "server", (int)p->pair_id,
			 memif_buffer_size(o->device));
	return end_open_device(o, memif, &p->device);
}

/* Threads inherit affinity: the model's starts on the other CPU, and a poller's on any. */
static int
open_ends(struct process *p)
{
	struct session *session = &p->session;
	cpu_set_t allowed;

	if (app_eal_start(p->eal_split, p->argv) < 0)
		return -1;
	sched_getaffinity(0, sizeof(allowed), &allowed);
	if ((session->side_count == 2 && app_pin(p->other_cpu) < 0) || open_device(p) < 0)
		return -1;
	sched_setaffinity(0, sizeof(allowed), &allowed);
	FOR_EACH_SIDE(side, session) {
		bool client = p->client && side == session->sides;

		if (end_open(&side->end, &p->options, p->device, client) < 0 ||
		    traffic_open(&side->traffic, &side->end) < 0)
			return -1;
	}
	return app_pin(p->cpu);
}

static int
close_ends(struct process *p)
{
	cm_disconnect(&p->session);

	int result = app_call(plv_cm_destroy(p->session.cm), "stop the CM");

	FOR_EACH_SIDE(side, &p->session) {
		control_close(&side->control);
		traffic_close(&side->traffic);
		result |= end_close(&side->end);
	}
	return result < 0 ? -1 : app_call(plv_device_close(p->device), "close the device");
}

static int
run_ends(struct process *p)
{
	const struct options *o = &p->options;
	struct control *control = &p->session.sides->control;
	int result = open_ends(p), status = APP_OK;

	if (result == 0 && !o->pair)
		result = control->fd = o->server ? control_dial(o) : control_accept(o, p->device);
	if (result >= 0)
		result = session_run(&p->session);
	if (result < 0) {
		if (control->fd >= 0)
			control_share_error(control);
		/* The client of a pair speaks for both. */
		status = p->client || !o->pair ? app_complain(APP_FAILED) : APP_FAILED;
	}
	return close_ends(p) < 0 ? app_complain(APP_FAILED) : status;
}

/* The first two CPUs that this process may use, unless --cpus names others. */
static void
choose_cpus(const struct options *o, int cpus[2])
{
	cpu_set_t allowed;
	int found = 0;

	memcpy(cpus, o->cpus, sizeof(o->cpus));
	if (cpus[0] >= 0 || sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return;
	for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			cpus[found++] = cpu;
	if (found == 1)
		cpus[1] = cpus[0];
}

static int
reap_server(pid_t pid, int status, double timeout)
{
	uint64_t start = cycles_now();
	int how = 0;

	while (waitpid(pid, &how, WNOHANG) == 0) {
		if (seconds_since(start) > timeout)
			kill(pid, SIGKILL);
		usleep(1000);
	}
	if (WIFSIGNALED(how))
		return app_refuse(APP_FAILED, "the server process ended: %s",
				  strsignal(WTERMSIG(how)));
	return WEXITSTATUS(how) ? APP_FAILED : status;
}

static int
run_pair(struct process *p)
{
	const struct options *o = &p->options;
	struct side *sides = p->session.sides;
	int fds[2], cpus[2];

	choose_cpus(o, cpus);
	p->session.crowded |= cpus[0] == cpus[1];
	p->pair_id = getpid();
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0)
		return app_refuse(APP_FAILED, "cannot make a socket pair: %m");

	/* One process owns an adapter, and its model needs the other CPU. */
	bool two_processes = options_device_is(o, "shm") || options_device_is(o, "udp") ||
			     options_device_is(o, "eth");
	pid_t pid = two_processes ? fork() : p->pair_id;

	if (pid < 0)
		return app_refuse(APP_FAILED, "cannot start the server process: %m");
	p->client = pid != 0;
	p->cpu = cpus[!p->client];
	p->other_cpu = cpus[p->client];
	sides[0].control.fd = fds[!p->client];
	if (!two_processes) {
		p->session.side_count = 2;
		sides[1].control.fd = fds[1];
		return run_ends(p);
	}
	close(fds[p->client]);
	if (p->client)
		return reap_server(pid, run_ends(p), RTE_MIN(o->timeout, EXIT_SECONDS));
	/* The terminal's Ctrl-C reaches both processes; the client ends the run for both. */
	signal(SIGINT, SIG_IGN);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return run_ends(p);
}

static void
on_signal(int number __rte_unused)
{
	interrupted = 1;
}

int
main(int argc, char **argv)
{
	static struct process p;
	/* A second signal ends the process at once. */
	const struct sigaction action = { .sa_handler = on_signal,
					  .sa_flags = (int)(SA_RESETHAND | SA_RESTART) };
	const struct options *o = &p.options;

	p.argv = argv;
	p.eal_split = app_eal_split(argc, argv);

	int parsed = options_parse(&p.options, argc - p.eal_split, argv + p.eal_split);

	if (parsed != 0)
		return parsed < 0 ? app_complain(APP_USAGE) : APP_OK;
	if (o->interactive && !PLV_WITH_DPDK)
		return app_refuse(APP_USAGE,
				  "the shell runs on EAL's lcores, and this build has no DPDK");
	if (PLV_WITH_DPDK && o->interactive)
		return shell_main(o, p.eal_split, argv);
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	cycles_calibrate();
	p.session.options = o;
	p.session.side_count = 1;
	p.session.sides[0].control.fd = -1;
	p.session.crowded = o->poller_mode == PLV_POLLER_CORE && o->poller_cpu < 0;
	if (o->pair)
		return run_pair(&p);
	p.client = o->server != NULL;
	p.cpu = o->cpus[0];
	return run_ends(&p);
}
