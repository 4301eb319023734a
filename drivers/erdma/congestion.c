/* SPDX-License-Identifier: BSD-3-Clause */
/* The congestion control that MODIFY_QP names for each iWARP connection. */
#include "erdma/device.h"

int
erdma_choose_congestion(struct erdma_device *dev, const struct plv_devargs *args)
{
	static const char *const names[] = {
		[ERDMA_CC_NEWRENO] = "newreno",	  [ERDMA_CC_CUBIC] = "cubic",
		[ERDMA_CC_HPCC_RTT] = "hpcc_rtt", [ERDMA_CC_HPCC_ECN] = "hpcc_ecn",
		[ERDMA_CC_HPCC_INT] = "hpcc_int", NULL,
	};
	const char *name = dev->base.info.name;
	unsigned int choice = dev->congestion;
	const int given = plv_devargs_choice(args, "congestion", names, &choice);

	if (given < 0)
		return given;
	if (dev->roce)
		return given ? plv_fail(ENOTSUP,
					"%s speaks RoCEv2, where no command chooses the congestion "
					"control: leave out congestion=",
					name)
			     : 0;
	dev->congestion = (uint8_t)choice;
	plv_log(PLV_LOG_INFO, "%s: congestion control %u (%s)", name, choice,
		choice <= ERDMA_CC_HPCC_INT ? names[choice] : "unknown");
	return 0;
}
