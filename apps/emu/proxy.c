/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The protocol of QEMU's x-pci-proxy-dev, in the host's byte order. The guest's CPU
 * waits for each reply. Nothing else in the program knows this protocol.
 */
#include <stdalign.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "app.h"

enum command {
	GUEST_MEMORY = 0, /* one descriptor for each region; no reply */
	REPLY = 1,
	CONFIG_WRITE = 2,
	CONFIG_READ = 3,
	BAR_WRITE = 4,
	BAR_READ = 5,
	INTX_EVENTFDS = 6, /* of no use without KVM; no reply */
	RESET = 7,
};

struct header {
	uint32_t command;
	uint32_t padding;
	uint64_t size;
};

struct message {
	struct header header;
	union {
		struct {
			uint64_t addresses[MAX_MEMORY_REGIONS];
			uint64_t sizes[MAX_MEMORY_REGIONS];
			uint64_t offsets[MAX_MEMORY_REGIONS];
		} memory;
		struct {
			uint32_t offset, value, size;
		} config;
		struct {
			uint64_t address, value;
			uint32_t size;
		} bar;
	} body;
	int fds[MAX_MEMORY_REGIONS];
	size_t fd_count;
};

void
proxy_describe(const struct adapter *adapter, int fd, char *text, size_t size)
{
	snprintf(text, size, "x-pci-proxy-dev,id=%s%u,fd=%d,addr=%#x", adapter->model->name,
		 adapter->slot, fd, adapter->slot);
}

static int
receive(int fd, struct message *message)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(message->fds))];
	struct iovec header = { &message->header, sizeof(message->header) };
	struct msghdr envelope = {
		.msg_iov = &header,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	const struct cmsghdr *rights;
	uint64_t size;

	if (recvmsg(fd, &envelope, MSG_WAITALL | MSG_CMSG_CLOEXEC) != sizeof(message->header))
		return -EPIPE;
	rights = CMSG_FIRSTHDR(&envelope);
	if (rights && rights->cmsg_type == SCM_RIGHTS) {
		message->fd_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(message->fds, CMSG_DATA(rights), message->fd_count * sizeof(int));
	}
	size = message->header.size;
	if (size > sizeof(message->body))
		return plv_fail(EPROTO, "QEMU sent a device message of %zu bytes", (size_t)size);
	return !size || recv(fd, &message->body, size, MSG_WAITALL) == (ssize_t)size ? 0 : -EPIPE;
}

static int
replace_memory(struct adapter *adapter, const struct message *message)
{
	int err = 0;

	emu_forget_mappings(adapter->emu);
	guest_drop_regions(&adapter->guest);
	for (size_t i = 0; i < message->fd_count && !err; i++)
		err = guest_add_region(
			&adapter->guest, message->fds[i], message->body.memory.addresses[i],
			message->body.memory.sizes[i], message->body.memory.offsets[i]);
	return err;
}

int
proxy_serve(struct adapter *adapter)
{
	struct message in = { 0 };
	struct {
		struct header header;
		uint64_t value;
	} out = { .header = { .command = REPLY, .size = sizeof(out.value) } };
	int err = receive(adapter->proxy_fd, &in);

	if (err)
		return err;
	if (in.header.command == GUEST_MEMORY)
		return replace_memory(adapter, &in);
	for (size_t i = 0; i < in.fd_count; i++)
		close(in.fds[i]);
	switch (in.header.command) {
	case CONFIG_WRITE:
		adapter_config_write(adapter, in.body.config.offset, in.body.config.value,
				     in.body.config.size);
		break;
	case CONFIG_READ:
		out.value =
			adapter_config_read(adapter, in.body.config.offset, in.body.config.size);
		break;
	case BAR_WRITE:
		adapter_write(adapter, in.body.bar.address, in.body.bar.value, in.body.bar.size);
		break;
	case BAR_READ:
		out.value = adapter_read(adapter, in.body.bar.address, in.body.bar.size);
		break;
	case RESET:
		adapter_reset(adapter);
		break;
	case INTX_EVENTFDS:
		return 0;
	default:
		return plv_fail(EPROTO, "QEMU sent the unknown device message %u",
				in.header.command);
	}
	return write(adapter->proxy_fd, &out, sizeof(out)) == sizeof(out) ? 0 : -EPIPE;
}
