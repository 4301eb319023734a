# SPDX-License-Identifier: BSD-3-Clause
project('pollverbs', 'c',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'werror=true', 'optimization=3', 'debug=true'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DPLV_VERSION="@0@"'.format(meson.project_version()),
  language: 'c')

add_project_arguments('-DPLV_WITH_PCI=1', language: 'c')

# Without this, x86 compilers turn a prefetch for writing into one for reading.
add_project_arguments(cc.get_supported_arguments('-mprfchw'), language: 'c')

dpdk = dependency('libdpdk', include_type: 'system')
threads = dependency('threads')
jansson = dependency('jansson')

public_include = include_directories('lib/verbs/include')
private_include = include_directories('.', 'lib', 'drivers')

# Each folder of lib/ and drivers/ adds to these two lists.
sources = []
libraries = [dpdk, threads]
subdir('lib')
subdir('drivers')
subdir('lib/cm')
subdir('lib/telemetry')

# The whole library with its internals visible: for unit tests and plv-emu.
internal_lib = static_library('pollverbs', sources,
  include_directories: [public_include, private_include],
  dependencies: libraries,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
# Nothing refers to the parts that register themselves, so the linker is told to take them.
keep_parts = ['-Wl,--undefined=plv_telemetry_start']
foreach name : ['emu', 'erdma', 'eth', 'shm', 'udp']
  keep_parts += '-Wl,--undefined=plv_driver_' + name
endforeach
internal = declare_dependency(link_with: internal_lib, link_args: keep_parts,
  dependencies: libraries,
  include_directories: [public_include, private_include])

version_script = meson.current_source_dir() / 'lib/verbs/version.map'
shared_lib = shared_library('pollverbs',
  link_whole: internal_lib,
  dependencies: libraries,
  # nodelete: DPDK cannot unregister a telemetry callback, so dlclose must leave it mapped.
  link_args: ['-Xlinker', '--version-script=' + version_script, '-Wl,-Bsymbolic-functions',
    '-Wl,-z,nodelete'],
  link_depends: version_script,
  version: meson.project_version(),
  soversion: '0',
  install: true,
)
# The public API alone, as an application sees it.
pollverbs = declare_dependency(link_with: shared_lib, include_directories: public_include)

subdir('lib/archive')
subdir('lib/compat')

install_subdir('lib/verbs/include', install_dir: get_option('includedir'), strip_directory: true)
# No public header includes DPDK's, so its compiler flags are not passed on.
import('pkgconfig').generate(
  name: 'pollverbs',
  description: 'Poll-mode userspace RDMA',
  libraries: ['-L${libdir}', '-lpollverbs'],
  libraries_private: run_command('pkg-config', '--libs', 'libdpdk', 'pciaccess', 'libisal',
    check: true).stdout().split() + ['-pthread'],
)

subdir('apps')
subdir('docs')
if get_option('tests')
  subdir('test')
endif
