/* SPDX-License-Identifier: BSD-3-Clause */
/* All that a device reports, as JSON; the text form is printed from the same object. */
#ifndef INFO_DESCRIBE_H
#define INFO_DESCRIBE_H

#include <pollverbs.h>

#include "app.h"

/* NULL on failure. */
json_t *describe_device(struct plv_device *device);

void describe_print(json_t *description);

#endif
