/* SPDX-License-Identifier: BSD-3-Clause */
/* The one place that names the extensions. */
#include "soft/roce/dc/dc.h"
#include "soft/roce/internal.h"
#include "soft/roce/tid/tid.h"

const struct roce_extension *const roce_extensions[ROCE_EXTENSIONS] = {
#ifdef ROCE_WITH_DC
	[ROCE_EXTENSION_SLOT(ROCE_DC)] = &dc_extension,
#endif
#ifdef ROCE_WITH_TID
	[ROCE_EXTENSION_SLOT(ROCE_TID)] = &tid_extension,
#endif
};
