/* SPDX-License-Identifier: BSD-3-Clause */
/* The adapter model as a PCI function inside this process, run by a thread of its own. */
#ifndef PLV_EMU_EMBEDDED_H
#define PLV_EMU_EMBEDDED_H

#include "emu/config.h"
#include "pci/pci.h"

/* These are for tests, on any thread. The first checks the doorbells in BAR0 before it reads. */
void emu_embedded_stats(struct plv_pci *pci, struct emu_stats *stats);
void emu_embedded_stall(struct plv_pci *pci, bool stalled);

#endif
