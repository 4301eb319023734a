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

# Without this, x86 compilers turn a prefetch for writing into one for reading.
add_project_arguments(cc.get_supported_arguments('-mprfchw'), language: 'c')

# Each driver, with what it needs: other drivers, and folders that are not built without it.
driver_needs = {
  'shm': ['soft'],
  'udp': ['soft', 'roce'],
  'eth': ['soft', 'roce', 'dpdk'],
  'erdma': ['card', 'pci', 'mtt', 'dpdk'],
  'mlx5': ['connectx', 'card', 'pci', 'mtt', 'dpdk'],
  'emu': ['erdma', 'mlx5', 'shm'],
  'verbs': ['connectx'],
}
drivers = get_option('drivers') == ['all'] ? driver_needs.keys() : get_option('drivers')
known = 'the drivers are ' + ', '.join(driver_needs.keys())
assert(drivers != [], 'drivers: choose at least one; ' + known)
parts = drivers
foreach name : drivers
  assert(name in driver_needs, f'drivers: there is no "@name@"; @known@')
  foreach need : driver_needs[name]
    assert(need in drivers or need not in driver_needs, f'drivers: @name@ needs @need@ as well')
    parts += need
  endforeach
endforeach
has_all_drivers = true
foreach name : driver_needs.keys()
  has_all_drivers = has_all_drivers and name in drivers
endforeach
foreach name : driver_needs.keys() + ['dpdk', 'pci']
  add_project_arguments('-DPLV_WITH_@0@=@1@'.format(name.to_upper(), (name in parts).to_int()),
    language: 'c')
endforeach

# Every build uses DPDK's inline helpers, but only some link its libraries.
dpdk = dependency('libdpdk', include_type: 'system')
if 'dpdk' not in parts
  dpdk = dpdk.partial_dependency(compile_args: true, includes: true)
endif
threads = dependency('threads')
jansson = dependency('jansson')

public_include = include_directories('lib/verbs/include')
private_include = include_directories('.', 'lib', 'drivers')

# Each folder adds to these lists. Nothing refers to the parts that register themselves, so
# `keep` has a symbol of each.
sources = []
libraries = [dpdk, threads]
keep = []
subdir('lib')
subdir('drivers')
# The API's clients. The drop-in, lib/compat, is a library of its own and follows below.
subdir('lib/cm')
subdir('lib/channel')
if 'dpdk' in parts
  subdir('lib/telemetry')
endif

# The whole library with its internals visible: for unit tests and plv-emu.
internal_lib = static_library('pollverbs', sources,
  include_directories: [public_include, private_include],
  dependencies: libraries,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
internal = declare_dependency(link_with: internal_lib, dependencies: libraries,
  link_args: '-Wl,--undefined=' + ',--undefined='.join(keep),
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
packages = []
foreach part, package : {'dpdk': 'libdpdk', 'pci': 'pciaccess', 'roce': 'libisal', 'eth': 'libbpf'}
  packages += part in parts ? [package] : []
endforeach
private_libs = packages == [] ? [] : run_command('pkg-config', '--libs', packages,
  check: true).stdout().split()
private_libs += ['-pthread', '-lm']
# No public header includes DPDK's, so its compiler flags are not passed on.
import('pkgconfig').generate(
  name: 'pollverbs',
  description: 'Poll-mode userspace RDMA',
  libraries: ['-L${libdir}', '-lpollverbs'],
  libraries_private: private_libs,
)
subdir('config/cmake')

subdir('apps')
subdir('docs')
if get_option('tests')
  subdir('test')
endif
