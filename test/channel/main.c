/* SPDX-License-Identifier: BSD-3-Clause */
/* Usage: test_channel DEVICE FIRST-THREE-BYTES-OF-ADDRESSES [CASES-TO-LEAVE-OUT] */
#include "ends.h"

int
main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	device_kind = argv[1];
	network = argv[2];
	if (argc == 5 && !strcmp(argv[3], "--victim"))
		return be_victim(argv[4]);
	if (argc == 4)
		cmocka_set_skip_filter(argv[3]);
	return run_messages() + run_rogues() + run_deaths() != 0;
}
