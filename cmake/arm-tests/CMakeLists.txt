# Cross-compiles the kernel tests alone for 64-bit Arm, to run under qemu. It needs no Arm build of
# any library: fmt is used as headers, and GoogleTest is built from its Debian source folder.
cmake_minimum_required(VERSION 3.22)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_BUILD_TYPE Release)
project(nybble_arm_tests LANGUAGES CXX)

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../..)
include(${PROJECT_SOURCE_DIR}/cmake/Compiler.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Layers.cmake)
add_link_options(-static)

set(base isa.cpp posix/atomic_wait.cpp posix/buffer.cpp posix/environment.cpp
    posix/mapped_file.cpp posix/watched_file.cpp file_watch.cpp thread_pool.cpp)
list(TRANSFORM base PREPEND ${PROJECT_SOURCE_DIR}/src/base/)
add_library(nybble_base STATIC ${base})
target_include_directories(nybble_base PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(nybble_base PUBLIC FMT_HEADER_ONLY)

set(gtest /usr/src/googletest/googletest)
add_library(gtest STATIC ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc)
target_include_directories(gtest SYSTEM PUBLIC ${gtest} ${gtest}/include)
target_compile_options(gtest PRIVATE -O0 -w)
add_library(GTest::gmock ALIAS gtest)
add_library(GTest::gtest_main ALIAS gtest)

foreach(folder src/quant src/graph src/backends/reference src/backends/cpu tests/quant tests/backends)
  add_subdirectory(${PROJECT_SOURCE_DIR}/${folder} ${folder})
endforeach()
