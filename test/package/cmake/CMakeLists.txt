# SPDX-License-Identifier: BSD-3-Clause
cmake_minimum_required(VERSION 3.19)
project(embedding C CXX)

find_package(pollverbs 999 QUIET)
if(pollverbs_FOUND)
  message(FATAL_ERROR "pollverbs ${pollverbs_VERSION} was taken for 999")
endif()
find_package(pollverbs 0.1 REQUIRED)

set(hello ../../../apps/examples/hello.c)
add_executable(hello ${hello})
target_link_libraries(hello PRIVATE pollverbs::pollverbs)
add_executable(hello-static ${hello})
target_link_libraries(hello-static PRIVATE pollverbs::static)

add_executable(sized sized.cpp)
set_target_properties(sized PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF NO_SYSTEM_FROM_IMPORTED ON)
target_compile_options(sized PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(sized PRIVATE pollverbs::pollverbs)
