/* SPDX-License-Identifier: BSD-3-Clause */
/* The library reads a field that PLV_SIZED has set in C++, and refuses its value. */
#include <cstdio>

#include <pollverbs.h>

int
main()
{
	plv_hub *hub;

	if (plv_hub_open("shm", 0, PLV_SIZED(plv_hub_attr, .max_message = 1), &hub) == 0)
		return 1;
	std::puts(plv_last_error());
}
