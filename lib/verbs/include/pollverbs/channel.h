/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Channels: ordered, reliable messages between two programs, without verbs.
 *
 * A hub owns a device, the memory that its channels share, and their events. It runs on every
 * device with PLV_CAP_CM. A hub and its channels are for one thread at a time. They do their work
 * inside plv_hub_poll(), so keep calling that. See docs/guides/channels.md.
 */
#ifndef POLLVERBS_CHANNEL_H
#define POLLVERBS_CHANNEL_H

#include <pollverbs/base.h>

#ifdef __cplusplus
extern "C" {
#endif

struct plv_hub;	    /**< A program's end of all its channels on one device. */
struct plv_channel; /**< A connection that carries messages both ways. */

struct plv_hub_attr {
	uint32_t size;
	/** Bytes, from 4 KiB to 1 GiB; 0 means 64 MiB. A channel has the smaller of its ends'. */
	uint32_t max_message;
	uint32_t max_channels; /**< Further callers are refused; 0 means 16,384. */
	/** How long a peer may be silent, or take nothing from a closed channel; 0 means 15 s. */
	uint32_t timeout_ms;
	/**
	 * If set, receives the one descriptor to sleep on in your own event loop. Whenever it is
	 * readable, call plv_hub_poll() until that returns 0. The hub owns it.
	 */
	int *fd;
};

enum plv_channel_event_type {
	/** A dial has succeeded, or a peer has called. `data` is the peer's address, as text. */
	PLV_CHANNEL_OPEN = 0,
	/** `data` is the next message, in place and aligned to 8 bytes. */
	PLV_CHANNEL_MESSAGE = 1,
	/** What had -EAGAIN can be tried again, or `taken` has grown. */
	PLV_CHANNEL_READY = 2,
	/** The peer skipped `missed` messages here; see PLV_CHANNEL_F_SKIP. */
	PLV_CHANNEL_GAP = 3,
	/** The channel's last event: close it. `data` is the cause, as text. */
	PLV_CHANNEL_END = 4,
};

struct plv_channel_event {
	uint32_t type; /**< enum plv_channel_event_type */
	/**
	 * PLV_CHANNEL_END: 0 if the peer closed the channel, and you have had all that it sent.
	 * Otherwise -ECONNREFUSED or -ETIMEDOUT for a dial; -ECONNRESET if the peer died or was cut
	 * off; -EPROTO if it broke the protocol; or a local error such as -ENOMEM.
	 * plv_last_error() then has the cause too.
	 */
	int32_t status;
	struct plv_channel *channel;
	/** The channel's pointer for your own use. It starts as the dial's, or as NULL. */
	void **context;
	const void *data; /**< Valid until the next plv_hub_poll(). */
	size_t length;	  /**< Of `data`. Text also has a NUL after it. */
	/**
	 * The peer's program has taken the first so many messages that you sent, not counting
	 * skipped ones. It may have taken more, except at an end with status 0.
	 */
	uint64_t taken;
	uint64_t missed;
	uint64_t reserved;
};

enum plv_channel_flag {
	/** For publishers: in place of -EAGAIN, skip the message and tell the peer of its gap. */
	PLV_CHANNEL_F_SKIP = 1 << 0,
};

/**
 * Open a hub. A process can have one on each device address.
 *
 * @param device  As for plv_device_open().
 * @param port    Accept every channel that is dialled to this port; 0 for none.
 * @param attr    NULL for the defaults.
 * @retval -ENOTSUP    The device has no connection manager.
 * @retval -EBUSY      This process already has a hub or a CM on the device.
 * @retval -EADDRINUSE Another process has the port.
 */
PLV_API int plv_hub_open(const char *device, unsigned int port, const struct plv_hub_attr *attr,
			 struct plv_hub **hub);

/**
 * Close every channel, wait until peers have taken what was sent, and free the hub.
 *
 * @param timeout_ms  The deadline; must not be negative.
 * @retval -EPIPE The hub is gone, but some peer may not have taken all of its messages.
 */
PLV_API int plv_hub_close(struct plv_hub *hub, int timeout_ms);

/**
 * Send what is waiting, serve peers, and give the next event of any channel. The message of the
 * previous event now counts as taken, unless you have held it.
 *
 * @param timeout_ms  How long to wait for an event, asleep after the first microseconds; must not
 *                    be negative. With 0 it never sleeps.
 * @return 1, or 0 if there was none before the deadline or a signal. An error is the device's.
 */
PLV_API int plv_hub_poll(struct plv_hub *hub, struct plv_channel_event *event, int timeout_ms);

/**
 * Start to connect. PLV_CHANNEL_OPEN or PLV_CHANNEL_END gives the result.
 *
 * @param peer  "192.0.2.1:7471", "[2001:db8::1]:7471" or "host:7471". Looking up a name may block.
 * @retval -ENOSPC The hub has max_channels.
 */
PLV_API int plv_channel_dial(struct plv_hub *hub, const char *peer, void *context,
			     struct plv_channel **channel);

/**
 * Send a message, whole or not at all. It never blocks. A channel's first message after a poll
 * leaves at once if it can. Further small ones are packed together, and may wait for the next poll.
 *
 * @param data   It is copied, unless it is what plv_channel_claim() gave.
 * @param flags  enum plv_channel_flag
 * @return 0, or 1 if the message was skipped.
 * @retval -EAGAIN   The peer is behind, or the channel is not open yet. PLV_CHANNEL_READY or
 *                   PLV_CHANNEL_OPEN says when to try again.
 * @retval -EMSGSIZE It is above the channel's max_message, or longer than its claim.
 * @retval -EPIPE    The channel has ended; PLV_CHANNEL_END says why.
 */
PLV_API int plv_channel_send(struct plv_channel *channel, const void *data, size_t length,
			     uint32_t flags);

/**
 * Get space for a message, aligned to 64 bytes. Fill it, and give it to plv_channel_send() with
 * this length or less; that will not be -EAGAIN. The space is yours until then, or until this
 * channel's next claim or its close. Results are as for plv_channel_send().
 */
PLV_API int plv_channel_claim(struct plv_channel *channel, size_t length, uint32_t flags,
			      void **space);

/**
 * With @p hold not 0, give none of the channel's messages for now, so that its sender soon gets
 * -EAGAIN. If the last event was one of them, that is not taken: it comes again after a call with
 * 0. Other events go on. If the connection is lost meanwhile, so are the messages that were held.
 */
PLV_API int plv_channel_hold(struct plv_channel *channel, int hold);

/**
 * Give up a channel in any state. It has no more events. Later polls deliver what you have sent,
 * while the peer keeps taking it, and then the peer's PLV_CHANNEL_END.
 */
PLV_API int plv_channel_close(struct plv_channel *channel);

#ifdef __cplusplus
}
#endif

#endif
