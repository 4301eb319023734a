# SPDX-License-Identifier: BSD-3-Clause
executable('erdma-instructions', 'instructions.c', dependencies: [pollverbs, erdma_rig])
executable('erdma-costs', 'costs.c', erdma_trap, dependencies: [internal, erdma_rig])
