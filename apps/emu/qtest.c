/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading and writing the guest's physical address space. Each request gets one line back. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "app.h"

#define ANSWER_TIMEOUT_MS 30000

void
qtest_write32(struct qtest *qtest, uint64_t address, uint32_t value)
{
	/* If QEMU has gone, qtest_receive() says so. */
	if (dprintf(qtest->fd, "writel %#" PRIx64 " %#x\n", address, value) > 0)
		qtest->unanswered++;
}

static int
take_line(struct qtest *qtest)
{
	qtest->line[qtest->line_length] = '\0';
	qtest->line_length = 0;
	if (strncmp(qtest->line, "OK", 2) != 0)
		return plv_fail(EPROTO, "QEMU answered \"%s\" on its qtest socket", qtest->line);
	qtest->value = strtoull(qtest->line + 2, NULL, 16);
	qtest->unanswered--;
	return 0;
}

int
qtest_receive(struct qtest *qtest)
{
	char text[4096];
	ssize_t length = recv(qtest->fd, text, sizeof(text), MSG_DONTWAIT);
	int err = 0;

	if (length <= 0)
		return length < 0 && errno == EAGAIN ? 0 : -EPIPE;
	for (ssize_t i = 0; i < length && !err; i++) {
		if (text[i] == '\n')
			err = take_line(qtest);
		else if (qtest->line_length + 1 < sizeof(qtest->line))
			qtest->line[qtest->line_length++] = text[i];
	}
	return err;
}

int
qtest_read64(struct qtest *qtest, uint64_t address, uint64_t *value)
{
	struct pollfd answer = { .fd = qtest->fd, .events = POLLIN };
	int err = 0;

	if (dprintf(qtest->fd, "readq %#" PRIx64 "\n", address) < 0)
		return -EPIPE;
	for (qtest->unanswered++; qtest->unanswered && !err;) {
		if (poll(&answer, 1, ANSWER_TIMEOUT_MS) == 0)
			return plv_fail(ETIMEDOUT, "QEMU does not answer on its qtest socket");
		err = qtest_receive(qtest);
	}
	*value = qtest->value;
	return err;
}
