/* SPDX-License-Identifier: BSD-3-Clause */
/* Counting and logging what no correct driver does. */
#include <stdarg.h>
#include <stdio.h>

#include "emu/common/core.h"

#define MAX_LOGGED_FAULTS 100

const char *const emu_fault_names[EMU_FAULT_KINDS] = {
	[EMU_FAULT_DMA] = "dma",	   [EMU_FAULT_TABLE] = "table",
	[EMU_FAULT_DOORBELL] = "doorbell", [EMU_FAULT_DESCRIPTOR] = "descriptor",
	[EMU_FAULT_COMMAND] = "command",   [EMU_FAULT_REGISTER] = "register",
};

void
emu_report_fault(struct emu *emu, enum emu_fault kind, const char *format, ...)
{
	char text[sizeof(emu->stats.first_fault)];
	va_list args;

	emu->stats.faults_by_kind[kind]++;
	if (++emu->stats.faults > MAX_LOGGED_FAULTS)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (emu->stats.faults == 1)
		memcpy(emu->stats.first_fault, text, sizeof(text));
	plv_log(PLV_LOG_ERROR, "emu: %s fault: %s%s", emu_fault_names[kind], text,
		emu->stats.faults == MAX_LOGGED_FAULTS ? " (later ones are only counted)" : "");
}
