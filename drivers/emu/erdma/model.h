/* SPDX-License-Identifier: BSD-3-Clause */
/* The model of the ERDMA adapter. */
#ifndef PLV_EMU_ERDMA_MODEL_H
#define PLV_EMU_ERDMA_MODEL_H

#include "emu/common/model.h"

#define EMU_BAR_SIZE (4u << 20)

extern const struct emu_model emu_erdma_model;

#endif
