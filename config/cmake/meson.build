# SPDX-License-Identifier: BSD-3-Clause
foreach name : ['pollverbs-config.cmake', 'pollverbs-config-version.cmake']
  configure_file(input: name + '.in', output: name, format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      'PRIVATE_LIBS': ';'.join(private_libs),
    },
    install_dir: get_option('libdir') / 'cmake' / 'pollverbs')
endforeach
