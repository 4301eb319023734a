/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A model of an adapter: registers, commands and descriptors in front of a
 * software device, which applies the verbs rules and carries the traffic.
 *
 * A host gives it memory and interrupts, and runs it. One thread at a time may
 * call these functions.
 */
#ifndef PLV_EMU_COMMON_MODEL_H
#define PLV_EMU_COMMON_MODEL_H

#include "verbs/devargs.h"

#define EMU_ANSWER_ALWAYS UINT64_MAX

struct emu_config {
	const struct emu_model *model;
	uint32_t vectors;
	uint8_t timeout;
	uint8_t mac[6]; /* all zero: made from the address */
	uint64_t stall_after;
	/* ERDMA's own. */
	unsigned int personality; /* enum erdma_proto */
	uint32_t capabilities;	  /* ERDMA_CAP_* */
	uint32_t qp_blocks;
	uint32_t version;
	bool loose_cqes;
};

struct emu_host {
	/*
	 * The byte at a bus address, or NULL. Sets *run to how many bytes are contiguous
	 * from there. The answer is kept until emu_forget_mappings().
	 */
	void *(*map)(struct emu_host *host, uint64_t iova, bool write, uint64_t *run);
	void (*interrupt)(struct emu_host *host, unsigned int vector);
	/*
	 * Every write to BAR0 arrives through emu_bar_write(). Otherwise the driver writes
	 * to emu_bar() as to memory, and queues run from their doorbell records.
	 */
	bool traps;
};

/* A fault is something that no correct driver does. */
enum emu_fault {
	EMU_FAULT_DMA,	      /* an address that is not mapped */
	EMU_FAULT_TABLE,      /* a translation table, or its description */
	EMU_FAULT_DOORBELL,   /* wrong page, queue or index, or not what the record holds */
	EMU_FAULT_DESCRIPTOR, /* a malformed send or receive entry */
	EMU_FAULT_COMMAND,
	EMU_FAULT_REGISTER,
	EMU_FAULT_KINDS
};

extern const char *const emu_fault_names[EMU_FAULT_KINDS];

/* Totals since the model was made: a reset clears none. */
struct emu_stats {
	uint64_t faults;
	uint64_t faults_by_kind[EMU_FAULT_KINDS];
	uint64_t commands;
	uint64_t doorbells; /* of SQs, RQs and CQs; without traps, those that were noticed */
	uint64_t interrupts;
	uint64_t regions_by_level[4];
	char first_fault[200];
};

struct emu;

/* A kind of adapter: its PCI function, and what is behind the calls below. */
struct emu_model {
	const char *name;
	uint16_t vendor, device, class_code;
	uint32_t bar_size; /* of BAR0 */
	unsigned int msix_bar;
	uint32_t max_vectors;
	uint32_t start_register; /* a driver writes it before the first DMA */
	size_t size;		 /* of its state, which starts with a struct emu */

	int (*parse)(const struct plv_devargs *args, struct emu_config *config); /* or NULL */
	int (*init)(struct emu *emu);
	void (*fini)(struct emu *emu); /* also after init has failed */
	void (*reset)(struct emu *emu);
	uint64_t (*bar_read)(struct emu *emu, uint64_t offset, unsigned int size);
	void (*bar_write)(struct emu *emu, uint64_t offset, uint64_t value, unsigned int size);
	bool (*run)(struct emu *emu);
	uint32_t (*rounds_per_lap)(const struct emu *emu);
	bool (*prepare_sleep)(struct emu *emu);
	void (*audit_doorbells)(struct emu *emu); /* or NULL */
};

/* The model numbers the QPs and keys of `soft`, so nobody else may use that device. */
int emu_create(const struct emu_config *config, struct emu_host *host, struct plv_device *soft,
	       struct emu **result);
void emu_destroy(struct emu *emu);

/* Drop every object and stop all DMA, as at power-on. */
void emu_reset(struct emu *emu);

/* BAR0 as memory. */
void *emu_bar(struct emu *emu);

/* Trapped accesses. A write only takes note; emu_run() does the work. */
uint64_t emu_bar_read(struct emu *emu, uint64_t offset, unsigned int size);
void emu_bar_write(struct emu *emu, uint64_t offset, uint64_t value, unsigned int size);

/* Serve registers, queues and peers once. Returns whether there was work. */
bool emu_run(struct emu *emu);

/* Without traps: so many rounds look at every queue at least once. */
uint32_t emu_rounds_per_lap(const struct emu *emu);

/*
 * Returns false if there is more work. Otherwise *fd, unless it is -1, turns
 * readable when a peer or a timer needs emu_run(). The driver's writes do not show in it.
 */
bool emu_prepare_sleep(struct emu *emu, int *fd);

/* After emu_prepare_sleep(): it awaits a write that rings no doorbell, so the sleep must be short.
 */
bool emu_watches_memory(const struct emu *emu);

void emu_forget_mappings(struct emu *emu);

/* Without traps: check the doorbells that BAR0 still shows. emu_run() does so only slowly. */
void emu_audit_doorbells(struct emu *emu);

/* Stop answering, like a card that has hung, or carry on. */
void emu_stall(struct emu *emu, bool stalled);

const struct emu_stats *emu_stats(const struct emu *emu);

#endif
