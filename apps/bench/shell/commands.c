/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands. */
#include "../core/cycles.h"
#include "base/util.h"
#include "shell.h"

static int
set_fwd(struct shell *shell, const struct words *words)
{
	const char *mode = words->word[2];
	char test[sizeof(words->word[2]) + 8];

	snprintf(test, sizeof(test), "%s%s", mode, strchr(mode, '_') ? "" : "_bw");
	return options_set_test(&shell->settings, strcmp(mode, "echo") == 0 ? "send_lat" : test);
}

static int
set_value(struct shell *shell, const struct words *words)
{
	struct options changed = shell->settings;

	if (settings_set(&changed, words->word[1], words->rest) < 0)
		return -1;
	shell->settings = changed;
	return 0;
}

/* Loss is an argument of the device, so that is opened again. */
static int
set_loss(struct shell *shell, const struct words *words)
{
	struct options changed = shell->settings;

	if (options_set(&changed, &changed.loss, "loss", words->rest) < 0)
		return -1;
	if (changed.loss == shell->settings.loss)
		return 0;
	if (!options_device_is(&changed, "udp") && !options_device_is(&changed, "eth"))
		return app_fail("loss needs a udp or eth device");
	if (workers_close_ends(shell) < 0 ||
	    app_call(plv_device_close(shell->device), "close the device") < 0)
		return -1;
	shell->device = NULL;
	shell->cleared_count = 0;
	shell->settings = changed;
	if (end_open_device(&changed, "", &shell->device) == 0)
		return 0;
	shell->quit = shell->failed = true;
	return -1;
}

static int
read_port(const char *text, struct options *address)
{
	return *text ? options_set(address, &address->port, "port", text) : 0;
}

static int
do_listen(struct shell *shell, const struct words *words)
{
	struct options address = shell->settings;

	if (read_port(words->word[1], &address) < 0 ||
	    control_listen(&shell->listener, &address, shell->device) < 0)
		return -1;
	printf("Listening on port %u of %s.\n", address.port, shell->listener.where);
	return workers_listen(shell);
}

static int
do_connect(struct shell *shell, const struct words *words)
{
	struct options address = shell->settings;

	address.server = words->word[1];
	if (read_port(words->word[2], &address) < 0)
		return -1;
	return workers_connect(shell, &address);
}

static int
do_stop(struct shell *shell, const struct words *words __rte_unused)
{
	if (!workers_launched(shell))
		puts("Nothing is running.");
	return workers_stop(shell);
}

static int
do_disconnect(struct shell *shell, const struct words *words __rte_unused)
{
	int result = workers_stop(shell);

	workers_disconnect(shell);
	return result;
}

static int
do_sleep(struct shell *shell, const struct words *words)
{
	uint64_t start = cycles_now();
	double seconds;

	if (app_parse_real("sleep", words->rest, "s", 0, 1e6, &seconds) < 0)
		return -1;
	while (seconds_since(start) < seconds && workers_idle(shell))
		continue;
	return 0;
}

static int
do_wait(struct shell *shell, const struct words *words __rte_unused)
{
	while (workers_launched(shell) && workers_idle(shell))
		continue;
	return 0;
}

static int
do_quit(struct shell *shell, const struct words *words __rte_unused)
{
	shell->quit = true;
	return 0;
}

static int
do_help(struct shell *shell __rte_unused, const struct words *words __rte_unused)
{
	for (const struct command *command = commands; command->pattern; command++) {
		for (const char *c = command->pattern; *c; c++)
			putchar(*c == '#' ? '|' : *c);
		printf("\n    %s\n", command->help);
	}
	puts("Tab completes a word, ? explains it, and the up arrow recalls a line.");
	return 0;
}

const struct command commands[] = {
	{ "show port info [all#0]", "The device and its port", show_port_info, ALWAYS },
	{ "show port stats [all#0]", "Messages, and rates since the last show", show_port_stats,
	  ALWAYS },
	{ "show port xstats [all#0]", "The device's counters", show_port_xstats, ALWAYS },
	{ "clear port stats#xstats [all#0]", "Count both from zero again", clear_port_stats,
	  ALWAYS },
	{ "show config [fwd#rxtx]", "The settings, the peer and the lcores", show_config, ALWAYS },
	{ "show qp", "The QPs of the last start", show_qps, ALWAYS },
	{ "show mr", "Its memory regions, with their MTT level and page size", show_mrs, ALWAYS },
	{ "show latency", "Its latencies, as a histogram", show_latency, ALWAYS },
	{ "set fwd send#write#read#atomic#echo#send_lat#write_lat#read_lat#atomic_lat#send_bw#"
	  "write_bw#read_bw#atomic_bw",
	  "Stream an operation, or time one at a time; echo is send_lat", set_fwd, IDLE },
	{ "set burst COUNT", "Requests in one post", set_value, IDLE },
	{ "set size BYTES", "Message size, such as 64 or 4k", set_value, IDLE },
	{ "set qps COUNT", "QPs, which take turns", set_value, IDLE },
	{ "set depth COUNT", "Send queue depth", set_value, IDLE },
	{ "set mtu BYTES", "Path MTU: 256, 512, 1024, 2048 or 4096", set_value, IDLE },
	{ "set loss PERCENT", "Drop this share of packets (udp, eth)", set_loss, IDLE },
	{ "listen [PORT]", "Serve another shell, which sets and starts the traffic", do_listen,
	  IDLE },
	{ "connect HOST [PORT]", "Use a listening shell as the other end", do_connect, IDLE },
	{ "disconnect", "Run both ends here again", do_disconnect, ALWAYS },
	{ "start", "Start the traffic", workers_start, IDLE },
	{ "stop", "Stop the traffic or the listening, and print the totals", do_stop, ALWAYS },
	{ "sleep SECONDS", "Pause before the next command", do_sleep, ALWAYS },
	{ "wait", "Pause until the peer ends the traffic or the listening", do_wait, ALWAYS },
	{ "help", "List the commands", do_help, ALWAYS },
	{ "quit", "Stop and leave; so do Ctrl-C and Ctrl-D", do_quit, ALWAYS },
	{ 0 },
};
