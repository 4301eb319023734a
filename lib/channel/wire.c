/* SPDX-License-Identifier: BSD-3-Clause */
#include "channel/wire.h"

static const uint8_t magic[4] = { 'P', 'L', 'V', 'C' };

void
hello_encode(uint8_t bytes[HELLO_SIZE], uint32_t max_message)
{
	memcpy(bytes, magic, sizeof(magic));
	put64(bytes + sizeof(magic),
	      (uint64_t)max_message << 32 | CHANNEL_VERSION << 8 | CHANNEL_VERSION);
}

const char *
hello_accept(const uint8_t *bytes, size_t length, uint32_t *max_message)
{
	if (length < HELLO_SIZE || memcmp(bytes, magic, sizeof(magic)) != 0)
		return "does not speak the channel protocol";

	const uint64_t word = get64(bytes + sizeof(magic));
	const uint8_t oldest = (uint8_t)word, newest = (uint8_t)(word >> 8);
	const uint32_t limit = word >> 32;

	if (oldest > CHANNEL_VERSION || newest < CHANNEL_VERSION)
		return "does not speak version " RTE_STR(
			CHANNEL_VERSION) " of the channel protocol";
	if (limit < FRAME_SIZE)
		return "named a max_message below 4 KiB";
	*max_message = RTE_MIN(*max_message, limit);
	return NULL;
}

static bool
is_whole_records(const uint8_t *bytes, uint32_t length)
{
	if (!length || length % RECORD_HEADER)
		return false;
	for (uint32_t at = 0; at < length; at += record_size(get64(bytes + at)))
		if (get64(bytes + at) > length - at - RECORD_HEADER)
			return false;
	return true;
}

bool
frame_has_sound_body(const struct flows *flows, enum frame_kind kind, const uint8_t *bytes,
		     uint32_t length)
{
	switch (kind) {
	case FRAME_CREDIT:
	case FRAME_CLOSE:
		return !length;
	case FRAME_MESSAGE:
		return true;
	case FRAME_BATCH:
		return is_whole_records(bytes, length);
	case FRAME_LARGE:
		return length == LARGE_FRAME_SIZE && large_decode(bytes).length > FRAME_SIZE &&
		       large_decode(bytes).length <= flows->max_message;
	case FRAME_GAP:
		return length == GAP_FRAME_SIZE && get64(bytes);
	}
	return false;
}
