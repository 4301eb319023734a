/* SPDX-License-Identifier: BSD-3-Clause */
/* Refusing commands. */
#include "emu/mlx5/internal.h"

int
vf_status_of(struct vf *vf, int err)
{
	if (!err)
		return CX_OK;
	if (err == -EINVAL)
		return vf_bad_parameter(vf, "%s", plv_last_error());
	plv_log(PLV_LOG_WARNING, "emu: %s: %s", vf->command, plv_last_error());
	return err == -ENOSPC ? CX_LIMIT_EXCEEDED : CX_INTERNAL_ERROR;
}

int
vf_out_of_memory(void)
{
	plv_log(PLV_LOG_ERROR, "the adapter model refuses a command: out of memory");
	return CX_INTERNAL_ERROR;
}

void
vf_clear_fields(uint8_t *bytes, uint32_t first, const uint32_t *fields)
{
	for (; fields && *fields; fields++) {
		if (cx_width(*fields) > 32)
			memset(cx_at(bytes, first + *fields), 0, cx_width(*fields) / 8);
		else
			cx_set(bytes, first + *fields, 0);
	}
}

int
vf_check_zero(struct vf *vf, const uint8_t *bytes, size_t length, const char *what)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i])
			return vf_bad_parameter(vf, "bit %#zx %s",
						8 * i + __builtin_clz((uint32_t)bytes[i] << 24),
						what);
	return CX_OK;
}
