/* SPDX-License-Identifier: BSD-3-Clause */
/* This processor's own ICRC against ISA-L's. */
#include "soft/roce/wire/icrc_fold.h"
#include "soft/roce/wire/icrc_words.h"
#include "support/test.h"

static void *
random_bytes(size_t length)
{
	uint8_t *bytes = malloc(length);

	assert_non_null(bytes);
	for (size_t i = 0; i < length; i++)
		bytes[i] = (uint8_t)random();
	return bytes;
}

static void
compare_filling(struct roce_packet packet)
{
	const uint8_t *sealed = packet.data;

	packet.data = memcpy(random_bytes(packet.length), sealed, ROCE_BTH);
	roce_icrc_fill_and_seal(&packet, sealed + ROCE_BTH);
	assert_memory_equal(packet.data, sealed, packet.length);
	free(packet.data);
}

/* Each part has an allocation of its exact size, so that a sanitizer sees a read beyond it. */
static void
compare(uint32_t version, uint32_t length)
{
	const uint32_t limit = roce_icrc_fold_limit, weigh_limit = roce_icrc_weigh_limit;
	const uint32_t from = roce_icrc_fold_512_from, words_limit = roce_icrc_words_limit;
	struct roce_packet packet = {
		.ip = random_bytes(version == 4 ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS),
		.data = random_bytes(length),
		.length = length,
	};

	packet.ip[0] = version << 4 | (packet.ip[0] & 0xf);
	roce_icrc_fold_limit = roce_icrc_weigh_limit = roce_icrc_words_limit = 0;
	roce_icrc_fold_512_from = UINT32_MAX;
	roce_icrc_seal(&packet);
	roce_icrc_fold_limit = limit;
	roce_icrc_words_limit = words_limit;
	assert_true(roce_icrc_check(&packet));
	roce_icrc_weigh_limit = weigh_limit;
	roce_icrc_fold_512_from = from;
	assert_true(roce_icrc_check(&packet));
	compare_filling(packet);
	packet.data[length - ROCE_ICRC - 1] ^= 1;
	assert_false(roce_icrc_check(&packet));
	free(packet.ip);
	free(packet.data);
}

static void
test_own_icrc_agrees_with_isal_at_every_length(void **state __rte_unused)
{
	if (!roce_icrc_fold_limit && !roce_icrc_words_limit)
		skip_because("this processor uses ISA-L alone");
	for (uint32_t length = ROCE_BTH + ROCE_ICRC; length <= ROCE_MAX_PACKET; length += 4) {
		compare(4, length);
		compare(6, length);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_own_icrc_agrees_with_isal_at_every_length),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
