cmake_minimum_required(VERSION 3.22)
project(nybble VERSION 0.3.0 LANGUAGES CXX)

option(NYBBLE_BUILD_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
option(NYBBLE_UNITY "Compile several files at once: quicker in all, slower after an edit" ON)

include(cmake/Compiler.cmake)
if(MINGW AND CMAKE_CROSSCOMPILING)
  include(cmake/windows/Dependencies.cmake)
else()
  include(cmake/Dependencies.cmake)
endif()
include(cmake/Layers.cmake)

file(GLOB backends RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS src/backends/*)

# In dependency order. docs/architecture.md says what each layer may use.
foreach(folder
    src/base src/model_files src/media src/quant src/checkpoint src/graph src/models
    ${backends}
    src/tokenizer src/jinja src/grammar src/prompt src/options src/engine src/hub
    src/devices src/rounding src/vision src/encoder src/load src/api src/chat src/measure src/c_api
    apps/server apps/console apps/bench apps/cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(CMAKE_BUILD_TYPE STREQUAL "Quick")  # the code that computes is as released, the rest at -O0
  foreach(name base quant cpu portable avx2 avx_vnni avx512_vnni reference rounding)
    target_compile_options(nybble_${name} BEFORE PRIVATE -O2)
  endforeach()
endif()

set(NYBBLE_PYTHON "" CACHE FILEPATH "A Python with nanobind, to build the package for")
if(SKBUILD OR EXISTS "${NYBBLE_PYTHON}")
  add_subdirectory(python)
endif()

include(cmake/Install.cmake)

if(NYBBLE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
