/* SPDX-License-Identifier: BSD-3-Clause */
/* Which failures a QP survives. Every driver asks here before it fails a QP. */
#ifndef PLV_VERBS_FAILURE_H
#define PLV_VERBS_FAILURE_H

#include <pollverbs.h>

#include "base/util.h"

/*
 * Only those in the table, which all strike a request before it has used a
 * sequence number. Any other, an unknown hardware status included, is fatal.
 */
static inline bool
plv_failure_spares_qp(uint32_t status, uint32_t vendor_err)
{
	static const struct {
		uint32_t status, vendor_err;
	} harmless[] = {
		{ PLV_WC_GENERAL_ERR, PLV_VENDOR_FRAME_REFUSED },
		{ PLV_WC_GENERAL_ERR, PLV_VENDOR_INJECTED },
	};

	for (size_t i = 0; i < RTE_DIM(harmless); i++)
		if (harmless[i].status == status && harmless[i].vendor_err == vendor_err)
			return true;
	return false;
}

#endif
