/* SPDX-License-Identifier: BSD-3-Clause */
/* The adapter model as a PCI function inside this process, run by a thread of its own. */
#ifndef PLV_EMU_EMBEDDED_H
#define PLV_EMU_EMBEDDED_H

#include "emu/model.h"
#include "pci/pci.h"

/* With cpu=N the thread runs on that CPU. Otherwise it may run wherever its opener may. */
#define EMU_EMBEDDED_KEYS EMU_KEYS, "cpu"

/*
 * Start a model whose traffic goes through `soft`, a device that the registry does
 * not list. Takes `soft` over: it is closed with the function, or at once on failure.
 */
int emu_embedded_open(const struct plv_devargs *args, struct plv_device *soft,
		      struct plv_pci **pci);

/* These are for tests, on any thread. The first checks the doorbells in BAR0 before it reads. */
void emu_embedded_stats(struct plv_pci *pci, struct emu_stats *stats);
void emu_embedded_stall(struct plv_pci *pci, bool stalled);

#endif
