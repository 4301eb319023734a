/* SPDX-License-Identifier: BSD-3-Clause */
/* The model of a ConnectX virtual function. */
#ifndef PLV_EMU_MLX5_MODEL_H
#define PLV_EMU_MLX5_MODEL_H

#include "emu/common/model.h"

extern const struct emu_model emu_mlx5_model;

#endif
