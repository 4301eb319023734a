# SPDX-License-Identifier: BSD-3-Clause
subdir('support')
subdir('unit')
subdir('conformance')
subdir('perf')
subdir('vm')
subdir('apps')
subdir('compat')
subdir('scale')
