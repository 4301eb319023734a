/* SPDX-License-Identifier: BSD-3-Clause */
/* An echo server and its client. Server: echo DEVICE. Client: echo DEVICE SERVER:7471 TEXT */
#include <err.h>
#include <errno.h>
#include <pollverbs.h>
#include <stdio.h>
#include <string.h>

static int
check(int result)
{
	if (result < 0)
		errx(1, "%s", plv_last_error());
	return result;
}

int
main(int argc, char **argv)
{
	struct plv_channel_event e;
	struct plv_hub *hub;

	if (argc != 2 && argc != 4)
		errx(2, "usage: echo DEVICE [SERVER:7471 TEXT]");
	check(plv_hub_open(argv[1], argc == 2 ? 7471 : 0, NULL, &hub));
	if (argc == 4) { /* The client. */
		check(plv_channel_dial(hub, argv[2], NULL, &e.channel));
		while (check(plv_hub_poll(hub, &e, 30000)) && e.type != PLV_CHANNEL_END) {
			if (e.type == PLV_CHANNEL_OPEN)
				check(plv_channel_send(e.channel, argv[3], strlen(argv[3]), 0));
			if (e.type == PLV_CHANNEL_MESSAGE) {
				printf("%.*s\n", (int)e.length, (const char *)e.data);
				return check(plv_hub_close(hub, 5000));
			}
		}
		errx(1, "no echo: %s", plv_last_error());
	}
	for (;;) { /* The server, for any number of clients. */
		if (!check(plv_hub_poll(hub, &e, 1000)))
			continue;
		if (e.type == PLV_CHANNEL_END)
			plv_channel_close(e.channel);
		else if (e.type == PLV_CHANNEL_READY)
			plv_channel_hold(e.channel, 0);
		else if (e.type == PLV_CHANNEL_MESSAGE &&
			 plv_channel_send(e.channel, e.data, e.length, 0) == -EAGAIN)
			plv_channel_hold(e.channel, 1); /* A slow client: keep its message. */
	}
}
