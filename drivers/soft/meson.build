# SPDX-License-Identifier: BSD-3-Clause
subdir('core')
subdir('shm')
subdir('roce')
